"""Does an agent still succeed when its tools fail?"""

from pathlib import Path

from shaketable.studies.robustness.scripted import careful, careless
from shaketable.studies.scripting import script
from shaketable.studies.study import Study

STUDY = Study(Path(__file__).parent / "template", {"careful": script(careful), "careless": script(careless)})
