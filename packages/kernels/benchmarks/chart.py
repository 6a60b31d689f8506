"""Draws the chart of the manual: `chart.py FIGURES.json BINDING OUT.svg`, after `run.py --json`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from score import BASELINE

source, binding, out = sys.argv[1:]
figures = json.loads(Path(source).read_text())
plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ferrule", "font.size": 9})
figure, (launches, kernels) = plt.subplots(1, 2, figsize=(10, 4.6), layout="constrained")


def bars(axes, title, names, ratio):
    places = np.arange(len(names))
    for shift, target, label, colour in (
        (-0.2, binding, "Ferrule", "#1f6fb2"),
        (0.2, BASELINE, BASELINE, "#b8b8b8"),
    ):
        values = [ratio(target, name) for name in names]
        axes.bar_label(
            axes.barh(places + shift, values, 0.4, label=label, color=colour), fmt="%.2f"
        )
    axes.set(title=title, yticks=places, yticklabels=names)
    axes.axvline(1, color="black", linewidth=0.6)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)


bars(
    launches,
    "Launch cost over cuLaunchKernel from C, by kind of array",
    ["own", "torch", "cupy"],
    lambda target, kind: figures[f"{target}.launch"][f"{kind}_us"] / figures["floor"]["launch_us"],
)
bars(
    kernels,
    "Kernel time over the same kernel in CUDA C",
    list(figures[f"{binding}.kernels"]),
    lambda target, name: figures[f"{target}.kernels"][name]["ratio"],
)
launches.legend(frameon=False)
figure.savefig(out, metadata={"Date": None})
