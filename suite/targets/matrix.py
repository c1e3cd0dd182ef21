#!/usr/bin/env python3
"""Writes reports/sdks.md and its evidence: every SDK as server, as client, and against each other."""

import argparse
import json
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TRANSPORTS = ("stdio", "http")
INTRODUCTION = """# SDK matrix

How the small servers and clients of [`suite/targets/`](../suite/targets) fare on each SDK. A cell counts
results: passed / failed / warned. A dash is a revision that the release does not speak.

`suite/targets/matrix.py DIR` writes this page, where `suite/targets/install DIR current old` has put the SDKs.
"""


@dataclass
class Bench:
    """Runs mcp-proctor, and keeps this machine's paths out of what it reports."""

    program: Path
    sdks: Path
    scratch: Path

    def places(self) -> dict[str, Path]:
        return {"sdks": self.sdks, "examples": self.program.parent / "examples", "targets": HERE}

    def fill(self, words: list[str], port: int = 0) -> list[str]:
        return [word.format(port=port, **self.places()) for word in words]

    def run(self, command: list[str]) -> tuple[int, Json]:
        """Runs a command that writes `self.output`. The report is empty if it did not."""
        self.output.unlink(missing_ok=True)
        done = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)
        if not self.output.exists():
            print(f"no report from {' '.join(command)}\n{done.stderr}", file=sys.stderr)
            return done.returncode, {}
        text = self.output.read_text().replace(f"{self.scratch}/", "")
        for name, path in self.places().items():
            text = text.replace(str(path), "suite/targets" if path == HERE else name.upper())
        return done.returncode, json.loads(text)

    @property
    def output(self) -> Path:
        return self.scratch / "report.json"

    @property
    def transcript(self) -> Path:
        return self.scratch / "transcript.jsonl"

    def silence(self) -> str:
        """Why `record` wrote no report: it writes none for a server that exits without a word."""
        events = map(json.loads, self.transcript.read_text().splitlines() if self.transcript.exists() else [])
        first = next((json.loads(event["data"]) for event in events if event.get("event") == "line"), None)
        if first is None:
            return "**the client sent nothing**"
        return f"**the server exited**, having answered nothing from `{first['method']}` on"

    def test(self, target: Json, transport: str) -> Json:
        port = free_port()
        if target["role"] == "client":
            options = ["--transport", transport]
        else:
            options = ["--allow-tool", "*", *(["--url", target["url"]] if transport == "http" else [])]
        words = self.fill([*options, "--", *target[transport]], port)
        _, report = self.run([str(self.program), target["role"], "--json", str(self.output), *words])
        # The port differs from run to run, and is as long as the one that stands for it.
        steady: Json = json.loads(json.dumps(report).replace(str(port), "38000"))
        return steady

    def record(self, client: Json, server: Json) -> tuple[int, Json]:
        recorder = [str(self.program), "record", "-o", str(self.scratch / "vector.json"), "--force"]
        recorder += ["--json", str(self.output), "--transcript", str(self.transcript)]
        self.transcript.unlink(missing_ok=True)
        return self.run([*self.fill(client["stdio"]), *recorder, "--", *self.fill(server["stdio"])])

    def page(self, reports: list[Json]) -> str:
        """The reports as one Markdown page. Only failures keep their exchange."""
        files = [self.scratch / f"part-{number}.json" for number in range(len(reports))]
        for file, report in zip(files, reports, strict=True):
            for result in report["results"]:
                if result["status"] != "fail":
                    result.update(evidence=[])
            file.write_text(json.dumps(report))
        command: list[str | Path] = [self.program, "merge", *files, "--markdown", "-"]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def title(target: Json) -> str:
    return f"`{target['sdk']}` {target['version']}"


def table(rows: list[list[str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def counts(results: list[Json]) -> str:
    count = Counter(result["status"] for result in results)
    failed = f"**{count['fail']}**" if count["fail"] else "0"
    undecided = f", {count['error']} undecided" if count["error"] else ""
    return f"{count['pass']} / {failed} / {count['warn']}{undecided}" if results else "-"


def failures(results: list[Json], page: str) -> str:
    """A link for each failed check, to the heading that GitHub makes of it."""
    ids = sorted({result["id"] for result in results if result["status"] == "fail"})
    return ", ".join(f"[{id}]({page}#fail-{re.sub(r'[^a-z0-9_-]', '', id)})" for id in ids)


def role_table(bench: Bench, targets: list[Json], out: Path) -> str:
    found: dict[str, list[Json]] = {}
    for target in targets:
        print(target["name"], file=sys.stderr)
        reports = [bench.test(target, transport) for transport in TRANSPORTS]
        reports = [report for report in reports if report]
        found[target["name"]] = [result for report in reports for result in report["results"]]
        (out / f"sdks/{target['name']}.md").write_text(bench.page(reports))
    revisions = sorted({result["revision"] for results in found.values() for result in results}, reverse=True)
    rows = [["SDK", "Transport", *revisions, "Failed checks"]]
    for target in targets:
        page = f"sdks/{target['name']}.md"
        for transport in TRANSPORTS:
            results = [result for result in found[target["name"]] if result["transport"] == transport]
            cells = [counts([result for result in results if result["revision"] == date]) for date in revisions]
            verdict = "none" if results else "the run did not start"
            rows.append([f"[{title(target)}]({page})", transport, *cells, failures(results, page) or verdict])
    return table(rows)


def pair_table(bench: Bench, clients: list[Json], servers: list[Json], out: Path) -> str:
    rows = [["Server \\ client", *map(title, clients)]]
    for server in servers:
        print(f"each client against {server['name']}", file=sys.stderr)
        rows.append([title(server), *(pair_cell(bench, client, server, out) for client in clients)])
    return table(rows)


def pair_cell(bench: Bench, client: Json, server: Json, out: Path) -> str:
    code, report = bench.record(client, server)
    results = report.get("results")
    if not results:
        return bench.silence()
    revision = Counter(result["revision"] for result in results).most_common(1)[0][0]
    cell = f"{revision}: {counts(results)}" + (", **the client gave up**" if code else "")
    if not any(result["status"] in ("fail", "warn") for result in results):
        return cell
    page = f"sdks/{client['name']}-with-{server['name']}.md"
    (out / page).write_text(bench.page([report]))
    return f"[{cell}]({page})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sdks", type=Path, help="the folder that suite/targets/install filled")
    parser.add_argument("--program", type=Path, help="a built mcp-proctor, with examples/ beside it")
    options = parser.parse_args()
    if not options.program:
        subprocess.run(["cargo", "build", "--bins", "--examples"], cwd=ROOT, check=True)
    program: Path = options.program or ROOT / "target/debug/mcp-proctor"

    targets = json.loads((HERE / "targets.json").read_text())["targets"]
    targets = [target for target in targets if {"current", "old"} & set(target["tags"])]
    servers = [target for target in targets if target["role"] == "server"]
    clients = [target for target in targets if target["role"] == "client"]
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(program.absolute(), options.sdks.resolve(), Path(scratch))
        out = bench.scratch / "reports"
        (out / "sdks").mkdir(parents=True)
        sections = [
            INTRODUCTION,
            "## Servers\n\nEvery tool is allowed.\n",
            role_table(bench, servers, out),
            "## Clients\n",
            role_table(bench, clients, out),
            "## Each client against each server\n",
            "Over stdio through `mcp-proctor record`, which judges both sides. The client lists the tools and calls"
            " the first. A cell has the revision that the two settled on.\n",
            pair_table(bench, clients, servers, out),
        ]
        (out / "sdks.md").write_text("\n".join(sections))
        # Only a finished run replaces the last one.
        shutil.rmtree(ROOT / "reports/sdks", ignore_errors=True)
        shutil.copytree(out, ROOT / "reports", dirs_exist_ok=True)


if __name__ == "__main__":
    main()
