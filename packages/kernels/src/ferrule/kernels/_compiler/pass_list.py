"""The passes that run between codegen and NVVM, in their order.

To add one, write it in `passes/` with the tools of `llvm/`, and give it an entry in `PASSES`. Its
name is then a stage of `FERRULE_DUMP`, and the compiler's tests verify the IR after it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from llvmlite import ir

from ferrule.driver._launching.facts import SIZE_KINDS
from ferrule.kernels._compiler.codegen.error_record import REPORT
from ferrule.kernels._compiler.codegen.kernel_entry import KernelEntry, annotate_kernels
from ferrule.kernels._compiler.codegen.kernel_name import name_kernel
from ferrule.kernels._compiler.codegen.program import Program
from ferrule.kernels._compiler.llvm.control_flow import order_blocks
from ferrule.kernels._compiler.passes import cleanup, heap
from ferrule.kernels._compiler.passes.abs_workaround import keep_signs
from ferrule.kernels._compiler.passes.conditions import join_conditions
from ferrule.kernels._compiler.passes.equality_workaround import hide_compared_sums
from ferrule.kernels._compiler.passes.narrowing import narrow
from ferrule.kernels._compiler.passes.polling import mark_polled_loads
from ferrule.kernels._compiler.passes.ranges import Ranges
from ferrule.kernels._compiler.passes.remainders import simplify_remainders
from ferrule.kernels._compiler.passes.unroller_workaround import NO_UNROLLING, has_risky_loop
from ferrule.kernels._compiler.passes.written_parameters import (
    written_addresses,
    written_parameters,
)
from ferrule.kernels._compiler.rounding.fusing import fuse_products
from ferrule.kernels._compiler.rounding.pinning import pin_rounding
from ferrule.kernels._compiler.rounding.simplifying import simplify_floats
from ferrule.kernels._compiler.specializing.surveying import survey
from ferrule.kernels._shared.survey import Survey

if TYPE_CHECKING:
    from ferrule.kernels._compiler.specializing.rewriting import Rewriting

#: Is called after each pass, with the pass's name and the function or module that it ran on.
Observer = Callable[[str, ir.Function | ir.Module], None]


class Unit:
    """The program that the passes work on, and what they find out for later passes."""

    #: The range analysis of the function that the function passes are working on.
    ranges: Ranges

    def __init__(self, program: Program, kernel: KernelEntry | None) -> None:
        self.program, self.module, self.hints = program, program.module, program.hints
        #: The entry that Ferrule launches, or None if the code is for another library.
        self.kernel = kernel
        #: The pointer parameters through which something may be written.
        self.written: set[ir.Argument] = set()
        self.rewriting: Rewriting | None = None
        if kernel and any(fact.kind not in SIZE_KINDS for fact in program.job.facts):
            # Only a specialised variant has other facts, and no first launch waits for this import.
            from ferrule.kernels._compiler.specializing.rewriting import Rewriting

            self.rewriting = Rewriting(program, kernel)
        self.survey: Survey | None = None
        #: Lines of IR that llvmlite has no objects for. They follow the module's text.
        self.directives: set[str] = set()

    def calls(self, prefix: str) -> bool:
        """Tells whether a function whose name starts so is left after `unused-functions`."""
        return any(each.name.startswith(prefix) for each in self.module.functions)

    @property
    def raises(self) -> bool:
        return self.calls(REPORT)


class FunctionPass(NamedTuple):
    """Runs on each function that is in use.

    Function passes that follow each other in the list all run on one function before the next.
    """

    name: str
    run: Callable[[ir.Function, Unit], None]
    #: Whether it also runs on the functions that a user's intrinsics wrote, which may hold any IR.
    accepts_foreign: bool = False


class ModulePass(NamedTuple):
    """Runs once, on the whole module."""

    name: str
    run: Callable[[Unit], None]


def _for_same_bits(
    run: Callable[[ir.Function], None],
) -> Callable[[ir.Function, Unit], None]:
    """Limits a pass to the code whose bits are promised: Ferrule's launches without `fastmath`."""

    def limited(function: ir.Function, unit: Unit) -> None:
        if unit.kernel and not unit.program.job.options.fastmath:
            run(function)

    return limited


def _analyse_ranges(function: ir.Function, unit: Unit) -> None:
    unit.ranges = Ranges(function, unit.hints)


def _specialised(name: str, step: Callable[[Rewriting], None]) -> FunctionPass:
    """Returns a pass that runs only on the kernel itself, and only in a specialised variant."""

    def run(function: ir.Function, unit: Unit) -> None:
        if unit.rewriting and unit.kernel and function is unit.kernel.function:
            step(unit.rewriting)

    return FunctionPass(name, run)


def _survey(unit: Unit) -> None:
    if unit.kernel and not unit.rewriting and not unit.program.watch:
        unit.survey = survey(unit.kernel.function, unit.kernel.parameters)


def _remove_dead_code(function: ir.Function, unit: Unit) -> None:
    order_blocks(function)
    cleanup.remove_dead_code(function)


def _guard_against_unroller(function: ir.Function, unit: Unit) -> None:
    if has_risky_loop(function):
        unit.directives.add(NO_UNROLLING)


def _remove_unused_functions(unit: Unit) -> None:
    cleanup.remove_unused_functions(unit.module, kept=unit.hints.foreign)


def _find_written_parameters(unit: Unit) -> None:
    unit.written = written_parameters(unit.module)
    if captured := unit.program.captured:
        addresses = written_addresses(unit.module)
        captured[:] = [each._replace(written=each.address in addresses) for each in captured]


def _finish_notes(unit: Unit) -> None:
    if unit.program.watch:
        from ferrule.kernels._compiler.debugging.watchers import finish

        finish(unit.program)


def _name_kernel(unit: Unit) -> None:
    if unit.kernel and not unit.program.job.name:
        name_kernel(unit.program, unit.kernel.function)


def _add_error_record(unit: Unit) -> None:
    if unit.kernel and unit.raises and not unit.program.job.arrangement:
        unit.kernel.add_error_record()


PASSES: Sequence[FunctionPass | ModulePass] = (
    # The range analysis needs the blocks in reverse postorder, and no phi that hides a value.
    FunctionPass("order-blocks", lambda function, _: order_blocks(function)),
    FunctionPass("trivial-phis", lambda function, _: cleanup.remove_trivial_phis(function)),
    # These three decide every rounding. No pass before them may use a launch fact, and no pass
    # after them may add float arithmetic.
    FunctionPass("simplify-floats", _for_same_bits(simplify_floats)),
    FunctionPass("fuse", _for_same_bits(fuse_products)),
    FunctionPass("pin-rounding", _for_same_bits(pin_rounding)),
    # Marks the loads that a loop waits on as volatile, before any pass may move a load.
    FunctionPass("polling", lambda function, _: mark_polled_loads(function)),
    # Gives each thread a tile of the launch, and copies the body for the interior and the edge.
    _specialised("arrange", lambda steps: steps.arrange()),
    # Kernels compute in 64 bits and wrap negative indices, as Numba's do. The analysis proves
    # where that makes no difference, and `narrow` leaves the 32-bit code that one would write in
    # CUDA C. A pass between the two must keep `unit.ranges` true.
    FunctionPass("ranges", _analyse_ranges),
    FunctionPass("abs-workaround", lambda _, unit: keep_signs(unit.ranges)),
    FunctionPass("remainders", lambda _, unit: simplify_remainders(unit.ranges)),
    FunctionPass("narrow", lambda function, unit: narrow(function, unit.ranges)),
    # Narrowing leaves the 64-bit instructions and the decided conditions behind, unused.
    FunctionPass("dead-code", _remove_dead_code),
    # This reads the flags by which `narrow` has marked the sums that cannot wrap.
    FunctionPass("unroller-workaround", _guard_against_unroller, accepts_foreign=True),
    # These make the body straight, run it for a whole tile, and join neighbouring accesses.
    _specialised("unroll", lambda steps: steps.unroll()),
    _specialised("flatten", lambda steps: steps.flatten()),
    _specialised("merge", lambda steps: steps.merge()),
    _specialised("widen", lambda steps: steps.widen()),
    _specialised("tallies", lambda steps: steps.gather_tallies()),
    _specialised("assumptions", lambda steps: steps.state_assumptions()),
    # This reads the same flags as `unroller-workaround`. The passes above have to see the sums.
    FunctionPass("equality-workaround", lambda function, _: hide_compared_sums(function)),
    # This looks for blocks with next to nothing in them, so dead code must be gone.
    FunctionPass("join-conditions", lambda f, _: join_conditions(f), accepts_foreign=True),
    # From here on, the functions that are left tell whether the kernel raises or needs libdevice.
    ModulePass("unused-functions", _remove_unused_functions),
    # This changes nothing. It precedes `heap`, whose bookkeeping would count as escaping pointers.
    ModulePass("written-parameters", _find_written_parameters),
    # This changes nothing either. It tells the launcher which faster variants there could be.
    ModulePass("survey", _survey),
    # Places the arrays that a kernel allocates on the stack or the heap, and frees them.
    ModulePass("heap", lambda unit: heap.manage(unit.module)),
    # Only a kernel that can still raise gets the parameter for the error record. An arranged one
    # has it already.
    ModulePass("error-record", _add_error_record),
    # Shows a debugger which instructions keep the copies of variables, and where they keep them.
    ModulePass("notes", _finish_notes),
    # Only now is it known which symbols the kernel's name could clash with.
    ModulePass("kernel-name", _name_kernel),
    # This must be last, because the annotations spell out each kernel's final type.
    ModulePass("annotate-kernels", lambda unit: annotate_kernels(unit.program)),
)


def run_passes(unit: Unit, observe: Observer) -> None:
    """Runs all of `PASSES`."""
    for _, group in groupby(PASSES, type):
        passes = list(group)
        if function_passes := [each for each in passes if isinstance(each, FunctionPass)]:
            _run_function_passes(function_passes, unit, observe)
        for each in passes:
            if isinstance(each, ModulePass):
                each.run(unit)
                observe(each.name, unit.module)


def _run_function_passes(passes: list[FunctionPass], unit: Unit, observe: Observer) -> None:
    foreign = unit.hints.foreign
    for function in cleanup.functions_in_use(unit.module, foreign):
        for each in passes:
            if function.blocks and (each.accepts_foreign or function not in foreign):
                each.run(function, unit)
                observe(each.name, function)
