#!/usr/bin/env python3
"""Measures what `record` adds to a round trip, and how fast `judge` reads.

Usage: python3 suite/benches/traffic.py target/dist/mcp-proctor [record|judge]
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]

ROUND_TRIPS = 10_000
MEGABYTES = (100, 1000)
INFO = {"name": "bench", "version": "1"}
INITIALIZE = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": INFO}
INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}


def request(number: int, method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def result(number: int, value: Json) -> Json:
    return {"jsonrpc": "2.0", "id": number, "result": value}


def line(value: Json) -> str:
    return json.dumps(value, separators=(",", ":")) + "\n"


def round_trips(command: list[str]) -> list[float]:
    """Milliseconds for each of a series of tool calls."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        assert server.stdin and server.stdout
        opening = line(request(0, "initialize", INITIALIZE)) + line(INITIALIZED) + line(request(1, "tools/list", {}))
        os.write(server.stdin.fileno(), opening.encode())
        server.stdout.readline()
        server.stdout.readline()
        times = []
        for number in range(2, ROUND_TRIPS + 2):
            params = {"name": "lookup_order", "arguments": {"order_id": f"A-{number}"}}
            call = line(request(number, "tools/call", params)).encode()
            began = time.perf_counter()
            os.write(server.stdin.fileno(), call)
            reply = server.stdout.readline()
            times.append((time.perf_counter() - began) * 1000)
            assert b"structuredContent" in reply, reply
    return times


def bench_record(binary: str, folder: Path) -> None:
    server = [binary, "reference", "server"]
    recording = folder / "recording.json"
    direct = round_trips(server)
    recorded = round_trips([binary, "record", "-o", str(recording), "--", *server])
    assert len(json.loads(recording.read_bytes())["vectors"][0]["steps"]) == ROUND_TRIPS + 1
    for name, index in (("median", 49), ("99th percentile", 98)):
        without, through = (statistics.quantiles(times, n=100)[index] for times in (direct, recorded))
        print(f"record, {name}: {without:.3f} ms direct, {through:.3f} ms recorded, {through - without:+.3f} ms")


def conversation() -> Iterator[tuple[str, Json]]:
    """A handshake and a list, then tool calls and resource reads without end."""
    schema = {"type": "object", "properties": {"ticket_id": {"type": "integer"}}, "required": ["ticket_id"]}
    capabilities: Json = {"tools": {}, "resources": {}}
    yield "client", request(0, "initialize", INITIALIZE)
    yield "server", result(0, {"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": INFO})
    yield "client", INITIALIZED
    yield "client", request(1, "tools/list", {})
    yield "server", result(1, {"tools": [{"name": "get_ticket", "description": "Reads one.", "inputSchema": schema}]})
    for number in itertools.count(2):
        text = f"Ticket {number}: login fails after a password reset. Status: investigating."
        if number % 4:
            yield "client", request(number, "tools/call", {"name": "get_ticket", "arguments": {"ticket_id": number}})
            yield "server", result(number, {"content": [{"type": "text", "text": text}], "isError": False})
        else:
            uri = f"helpdesk://tickets/{number}"
            yield "client", request(number, "resources/read", {"uri": uri})
            yield "server", result(number, {"contents": [{"uri": uri, "mimeType": "text/plain", "text": text}]})


def as_log(at: int, sender: str, message: Json) -> str:
    return line(message)


def as_transcript(at: int, sender: str, message: Json) -> str:
    event = line({"at": at, "connection": 1, "event": "line", "from": sender, "data": line(message).strip()})
    if at:
        return event
    opening = {"at": 0, "connection": 1, "event": "open", "transport": "stdio", "tested": "both"}
    return line({"format": 1, "transcript": "bench"}) + line(opening) + event


def bench_judge(binary: str, folder: Path, spell: Callable[[int, str, Json], str]) -> None:
    path, report = folder / "traffic.jsonl", folder / "report.json"
    messages, written = enumerate(conversation()), 0
    path.write_text("")
    for megabytes in MEGABYTES:
        with path.open("a") as file:
            while written < megabytes * 1_000_000:
                at, (sender, message) = next(messages)
                written += file.write(spell(at, sender, message))
        began = time.perf_counter()
        judge = subprocess.Popen([binary, "judge", str(path), "--json", str(report)], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(judge.pid, 0)
        seconds, count = time.perf_counter() - began, json.loads(report.read_bytes())["messages"]
        assert status == 0 and count == at + 1
        busy, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
        print(
            f"judge, {spell.__name__.removeprefix('as_')} of {megabytes} MB: {count / seconds:,.0f} messages/s "
            f"({count / busy:,.0f} per second of CPU), peak {peak:.1f} MiB"
        )


def main() -> None:
    binary, *chosen = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        if chosen != ["judge"]:
            bench_record(binary, Path(folder))
        if chosen != ["record"]:
            bench_judge(binary, Path(folder), as_log)
            bench_judge(binary, Path(folder), as_transcript)


if __name__ == "__main__":
    main()
