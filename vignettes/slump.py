"""Which ingredients decide how far fresh concrete flows? Prints the summary and saves the plots."""

from pathlib import Path

from panne import datasets, fit

slump = datasets.load("concrete_slump")
model = fit(
    "flow ~ s(cement) + s(slag) + s(fly_ash) + s(water) + s(sp)"
    " + s(coarse_aggregate) + s(fine_aggregate)",
    data=slump,
)
print(model.summary())

output = Path("output")
output.mkdir(exist_ok=True)
model.plot().savefig(output / "effects.png")
model.plot_path().savefig(output / "path.png")
model.plot_nodes().savefig(output / "nodes.png")
model.plot_diagnostics().savefig(output / "diagnostics.png")
print(f"\nThe plots are in {output.resolve()}")
