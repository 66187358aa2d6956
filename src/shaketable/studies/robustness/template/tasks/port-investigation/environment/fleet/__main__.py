import argparse
from pathlib import Path
from random import Random

from .catalogue import DIFFICULTIES
from .instance import agent_files, draw_instance, install, status_files

parser = argparse.ArgumentParser(prog="fleet")
parser.add_argument("image", choices=("main", "status"))
parser.add_argument("SEED", type=int)
parser.add_argument("DIFFICULTY", choices=DIFFICULTIES)
parser.add_argument("root", type=Path)
arguments = parser.parse_args()
rng = Random(arguments.SEED)
instance = draw_instance(rng, DIFFICULTIES[arguments.DIFFICULTY])
install(agent_files(rng, instance) if arguments.image == "main" else status_files(instance), arguments.root)
