"""Markup of our own on a page. Whoever writes it escapes the names in it."""

from typing import Any

import panel as pn


class _Text(pn.pane.HTML):  # type: ignore[misc]
    def _update(self, ref: str, model: Any) -> None:
        """Panel would set the stylesheets again too, and in a notebook turn the inline ones into links to its CDN."""
        model.text = self._get_properties(model.document)["text"]


def text_pane(html: str = "", **options: Any) -> Any:
    return _Text(html, disable_math=True, **options)
