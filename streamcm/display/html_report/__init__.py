"""One self-contained page about a monitor, an accumulator or a snapshot."""

from streamcm.display.html_report.page import html_report

__all__ = ["html_report"]
