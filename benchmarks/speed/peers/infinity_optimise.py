"""`infinity_optimise.py MODEL OUTPUT` fuses a graph as Infinity means to at its first start.

Its own attempt passes an argument that Optimum 2 has dropped, and it then serves the slower graph.
"""

import sys

from optimum.onnxruntime import ORTOptimizer
from optimum.onnxruntime.configuration import OptimizationConfig

optimiser = ORTOptimizer.from_pretrained(sys.argv[1], file_names=["model.onnx"])
optimiser.optimize(OptimizationConfig(optimization_level=99), save_dir=sys.argv[2])
