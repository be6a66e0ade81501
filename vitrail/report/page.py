"""report.html: one page that needs no other file."""

import base64
from importlib.metadata import version
from pathlib import Path

from jinja2 import Template

from vitrail.history import History
from vitrail.plan import Plan
from vitrail.report.curves import draw_curves
from vitrail.report.results import ABLATION_NOTE, ablation_cells, columns, result_rows
from vitrail.run_folder import REPORT, RunState
from vitrail_core.files import read_text, write_text


def write_report(folder: Path, plan: Plan, state: RunState, history: History) -> None:
    draw_curves(history, folder / "pictures")
    pictures = sorted((folder / "pictures").glob("[!.]*.png"))
    page = Template(read_text(Path(__file__).with_name("page.html")), autoescape=True, trim_blocks=True).render(
        about=plan.about,
        state=state,
        columns=columns(plan.about),
        ablation=ablation_cells(state.ablation),
        ablation_note=ABLATION_NOTE,
        rows=result_rows(plan, state),
        pictures={
            path.stem.replace("_", " ").capitalize(): base64.b64encode(path.read_bytes()).decode() for path in pictures
        },
        versions={name: version(name) for name in ("torch", "lightning", "timm")},
    )
    write_text(folder / REPORT, page)
