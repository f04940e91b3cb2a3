"""Fills this package's HTML templates."""

from typing import Any

import jinja2

from kg_dist.config.parsing import spell
from kg_dist.core.paths import AnyPath
from kg_dist.core.text import for_people, inert
from kg_dist.store.files import write_text


def write_page(file: AnyPath, template: str, contents: dict[str, Any]) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("kg_dist.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"cell": for_people, "inert": inert, "spell": spell}
    write_text(file, pages.get_template(template).render(contents))
