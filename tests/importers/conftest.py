import importlib.util
import sys

# torch-uncertainty's own __init__ loads a trainer that needs torchvision. Its layers need neither, so it is not run.
if spec := importlib.util.find_spec("torch_uncertainty"):
    sys.modules.setdefault("torch_uncertainty", importlib.util.module_from_spec(spec))
