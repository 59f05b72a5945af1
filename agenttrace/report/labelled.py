"""A result that stands in a report beside others of its kind, with a label to tell them apart."""

from dataclasses import dataclass, replace
from typing import Any

from agenttrace.base.results import Finding, Result, Section
from agenttrace.report.registry import Chart, charts_of, findings_of


@dataclass(frozen=True, repr=False)
class Labelled(Result):
    result: Result
    label: str
    has_findings: bool = True

    def to_json(self) -> Any:
        return self.result.to_json()

    def with_label(self, title: str) -> str:
        return f"{title} ({self.label})" if self.label else title

    def titled(self, section: Section) -> Section:
        chapter = section.chapter and self.with_label(section.chapter)
        return replace(section, title=self.with_label(section.title), chapter=chapter)

    def _sections(self) -> list[Section]:
        return list(map(self.titled, self.result._page_sections()))


def charts(labelled: Labelled) -> list[Chart]:
    return [
        replace(chart, section=chart.section and labelled.with_label(chart.section))
        for chart in charts_of(labelled.result)
    ]


def findings(labelled: Labelled) -> list[Finding]:
    found = findings_of(labelled.result) if labelled.has_findings else []
    return [replace(finding, text=labelled.with_label(finding.text)) for finding in found]
