import argparse
from pathlib import Path
from random import Random

from .instance import install, make_datasets
from .network import DIFFICULTIES, draw_network

parser = argparse.ArgumentParser(prog="freight")
parser.add_argument("SEED", type=int)
parser.add_argument("DIFFICULTY", choices=DIFFICULTIES)
parser.add_argument("root", type=Path)
arguments = parser.parse_args()
rng = Random(arguments.SEED)
network = draw_network(rng, DIFFICULTIES[arguments.DIFFICULTY])
install(network, make_datasets(rng, network), arguments.root)
