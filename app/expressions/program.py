"""A program over a register matrix (registers x rows), which runs all ready instructions of a kind in one call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.expressions.kernels import KERNELS, VARIADIC_KERNELS, Floats, Kernel

_CHUNK_CELLS = 1 << 17  # 1 MiB of registers
_MIN_CHUNK_ROWS = 128

type _Indices = NDArray[np.intp]


class _Instruction(NamedTuple):
    op: str  # a kernel, "constant" or "load"
    operands: tuple[int, ...] = ()
    parameter: str | tuple[int, int] = ""  # a constant in hexadecimal, or the (source, column) to load


class _Load(NamedTuple):
    source: int
    columns: _Indices
    registers: slice


class _Step(NamedTuple):
    kernel: Kernel
    operands: _Indices  # (arity, instructions)
    registers: slice


@dataclass(frozen=True)
class Program:
    constants: Floats  # (constants, 1); the first registers
    loads: tuple[_Load, ...]
    steps: tuple[_Step, ...]
    outputs: _Indices
    register_count: int

    def evaluate(self, *sources: Floats) -> Floats:
        """Return (outputs, rows). Each source is (rows, columns); only the first and those in use are read."""
        row_count = len(sources[0])
        chunk_rows = max(_MIN_CHUNK_ROWS, _CHUNK_CELLS // max(self.register_count, 1))
        if row_count <= chunk_rows:
            return self._evaluate_chunk(sources, slice(None), row_count)
        outputs = np.empty((len(self.outputs), row_count))
        for start in range(0, row_count, chunk_rows):
            rows = slice(start, min(start + chunk_rows, row_count))
            outputs[:, rows] = self._evaluate_chunk(sources, rows, rows.stop - start)
        return outputs

    @np.errstate(all="ignore")
    def _evaluate_chunk(self, sources: Sequence[Floats], rows: slice, row_count: int) -> Floats:
        registers = np.empty((self.register_count, row_count))
        registers[: len(self.constants)] = self.constants
        for source, columns, target in self.loads:
            registers[target] = sources[source][rows].T[columns]
        take = registers.take
        for kernel, operands, target in self.steps:
            kernel(take(operands, 0), registers[target])
        return take(self.outputs, 0)


class ProgramBuilder:
    """Collects instructions, each distinct one once. Its methods return the index of the instruction."""

    def __init__(self) -> None:
        self._indices: dict[_Instruction, int] = {}
        self._kernels = dict(KERNELS)

    def add_constant(self, value: float) -> int:
        return self._add(_Instruction("constant", parameter=float(value).hex()))

    def add_load(self, source: int, column: int) -> int:
        return self._add(_Instruction("load", parameter=(source, column)))

    def add_operation(self, op: str, *operands: int) -> int:
        if op in ("and", "or") and len(operands := tuple(dict.fromkeys(operands))) == 1:
            return operands[0]
        return self._add(_Instruction(op, operands))

    def add_kernel_call(self, kernel: Kernel, *operands: int) -> int:
        name = f"kernel_{len(self._kernels)}"
        self._kernels = {name: kernel} | self._kernels
        return self.add_operation(name, *operands)

    def _add(self, instruction: _Instruction) -> int:
        return self._indices.setdefault(instruction, len(self._indices))

    def build_program(self, outputs: Sequence[int]) -> Program:
        """Schedule the instructions that `outputs` depend on."""
        instructions = self._find_used_instructions(outputs)
        registers: dict[int, int] = {}

        def allocate_registers(indices: Sequence[int]) -> slice:
            start = len(registers)
            registers.update((index, register) for register, index in enumerate(indices, start))
            return slice(start, len(registers))

        constants: dict[int, float] = {}
        columns_by_source: dict[int, dict[int, int]] = {}
        for index, (op, _, parameter) in instructions.items():
            if isinstance(parameter, tuple):
                columns_by_source.setdefault(parameter[0], {})[index] = parameter[1]
            elif op == "constant":
                constants[index] = float.fromhex(parameter)
        allocate_registers(list(constants))
        loads = tuple(
            _Load(source, np.array(list(columns.values()), np.intp), allocate_registers(list(columns)))
            for source, columns in columns_by_source.items()
        )
        steps = []
        for op, indices in self._schedule_instructions(instructions):
            operands = [[registers[operand] for operand in instructions[index].operands] for index in indices]
            if op in VARIADIC_KERNELS:
                arity = max(map(len, operands))
                operands = [row + row[-1:] * (arity - len(row)) for row in operands]
            steps.append(
                _Step(self._kernels[op], np.array(operands, np.intp).T.copy(), allocate_registers(indices))
            )
        return Program(
            np.array(list(constants.values())).reshape(-1, 1),
            loads,
            tuple(steps),
            np.array([registers[index] for index in outputs], np.intp),
            len(registers),
        )

    def _find_used_instructions(self, outputs: Sequence[int]) -> dict[int, _Instruction]:
        used = set(outputs)
        for instruction, index in reversed(self._indices.items()):
            if index in used:
                used.update(instruction.operands)
        return {index: instruction for instruction, index in self._indices.items() if index in used}

    def _schedule_instructions(self, instructions: dict[int, _Instruction]) -> list[tuple[str, list[int]]]:
        """Return batches of instructions of one kernel, each after the batches that compute its operands."""
        dependents: dict[int, list[int]] = {index: [] for index in instructions}
        pending_counts = {}
        for index, instruction in instructions.items():
            pending_counts[index] = len(instruction.operands)
            for operand in instruction.operands:
                dependents[operand].append(index)
        ready: dict[str, list[int]] = {op: [] for op in self._kernels}
        batches: list[tuple[str, list[int]]] = []
        completed = [index for index, count in pending_counts.items() if not count]
        while True:
            for index in completed:
                for dependent in dependents[index]:
                    pending_counts[dependent] -= 1
                    if not pending_counts[dependent]:
                        ready[instructions[dependent].op].append(dependent)
            if (op := next((op for op, indices in ready.items() if indices), None)) is None:
                return batches
            completed, ready[op] = ready[op], []
            batches.append((op, completed))
