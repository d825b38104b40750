"""Counts from the text of a program that XLA has compiled for a GPU. None is a timing."""

import collections
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_NO_KERNEL = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}
_NO_KERNEL |= {"opt-barrier", "partition-id", "replica-id", "add-dependency"}
_PICKS = {"gather", "dynamic-slice", "slice"}  # These read no more than they give.
_UPDATES = {"dynamic-update-slice": 1, "scatter": 2}  # In place; the operand that is written.
_INSTRUCTION = re.compile(r"\s+(ROOT )?%(\S+) = (.*?) ([a-z][a-z-]*)\((.*?)\)(,.*)?$")
_ARRAY = re.compile(r"(pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")


class Instruction(NamedTuple):
    name: str
    sizes: list[int]  # bytes of each result
    operation: str
    operands: list[str]
    rest: str

    def called(self, key: str) -> list[str]:
        return re.findall(r"%([\w.-]+)", "".join(re.findall(key + r"=(\{.*?\}|\S+)", self.rest)))


Computations = dict[str, dict[str, Instruction]]


class Launch(NamedTuple):
    instruction: Instruction
    repeats: int
    bytes: int  # read and written, each time, as if there were no cache
    waits: bool  # for the host, to choose a branch or to end a loop


def count(text: str) -> dict[str, int]:
    totals: collections.Counter[str] = collections.Counter(kernels=0, bytes=0, host_waits=0)
    for launch in launches(text):
        totals["host_waits" if launch.waits else "kernels"] += launch.repeats
        totals["bytes"] += launch.repeats * launch.bytes
    return dict(totals)


def launches(text: str) -> Iterator[Launch]:
    """A loop of unknown length counts once, and so does each branch."""
    computations = _parse(text)

    def walk(name: str, repeats: int) -> Iterator[Launch]:
        for each in computations[name].values():
            if each.operation in ("while", "conditional", "call"):
                turns = re.search(r'known_trip_count":\{"n":"(\d+)"', each.rest)
                if each.operation != "call" and not turns:
                    yield Launch(each, repeats, 0, True)
                for inner in each.called("(?:body|_computations?|to_apply)"):
                    yield from walk(inner, repeats * (int(turns[1]) if turns else 1))
            elif each.operation not in _NO_KERNEL and not each.operation.endswith("-done"):
                yield Launch(each, repeats, _moved(each, computations[name], computations), False)

    return walk("ENTRY", 1)


def _moved(kernel: Instruction, around: dict[str, Instruction], computations: Computations) -> int:
    read, written = [sum(around[name].sizes) for name in kernel.operands], sum(kernel.sizes)
    if "cublas" in kernel.rest:  # Its last result is a workspace.
        written = kernel.sizes[0]
    if kernel.operation != "fusion":
        return sum(read) + written
    inside = computations[kernel.called("calls")[0]]
    parameters = [each for each in inside.values() if each.operation == "parameter"]
    for number, parameter in ((int(each.operands[0]), each) for each in parameters):
        users = list(_users(parameter.name, inside))
        if all(user.operation in _PICKS and first for user, first in users):
            read[number] = min(read[number], sum(sum(user.sizes) for user, _ in users))
        elif len(users) == 1 and users[0][0].operation in _UPDATES and users[0][1]:
            update = inside[users[0][0].operands[_UPDATES[users[0][0].operation]]]
            written -= max(read[number] - sum(update.sizes), 0)
            read[number] = min(read[number], sum(update.sizes))
    return sum(read) + max(written, 0)


def _users(name: str, inside: dict[str, Instruction]) -> Iterator[tuple[Instruction, bool]]:
    """Through bitcasts, and with whether it is their first operand."""
    for each in inside.values():
        if name in each.operands and each.operation in ("bitcast", "bitcast-convert"):
            yield from _users(each.name, inside)
        elif name in each.operands:
            yield each, each.operands[0] == name


def _parse(text: str) -> Computations:
    computations: Computations = {}
    for line in text.splitlines():
        if opening := re.match(r"(ENTRY|%[\w.-]+) .*\{$", line):
            current = computations[opening[1].lstrip("%")] = {}
        elif found := _INSTRUCTION.match(line):
            _, name, shape, operation, operands, rest = found.groups("")
            sizes = [
                math.prod(map(int, filter(None, lengths.split(",")))) * int(bits or 8) // 8
                for _, bits, lengths in _ARRAY.findall(shape)
            ]
            names = re.findall(r"%([\w.-]+)", operands) or [operands] * (operation == "parameter")
            current[name] = Instruction(name, sizes, operation, names, rest)
    return computations
