"""The report as JSON."""

from dataclasses import asdict
from typing import Any

from clmap.report import captions
from clmap.report.summary import Report


def report_json(report: Report) -> dict[str, Any]:
    facts = report.facts
    return {
        "format": "clmap-report",
        "version": 1,
        "logs": [str(path) for path in report.paths],
        "processes": facts.runs,
        "dry_run": facts.dry_run,
        "wall_s": facts.wall_s,
        "overhead_s": facts.overhead_s,
        "baseline_wall_s": report.baseline_wall_s,
        "sections": [{**asdict(section), "total": asdict(section.total)} for section in report.sections],
        "notes": captions.warnings(report),
    }
