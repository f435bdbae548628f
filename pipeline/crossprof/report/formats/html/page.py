"""Fills in a page's template. Every value is escaped, since programs choose their own names."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from crossprof.report.content import figures
from crossprof.report.content.sections import printable
from crossprof.report.formats.html.charts import Scale

MOST_ROWS = 500


def render_template(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("crossprof.report.formats.html"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    return (
        environment.get_template(template).render(values, figures=figures, scale_around=Scale.around) + "\n"
    )
