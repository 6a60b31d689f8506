"""The only code that depends on the host's processor: switching from one fiber to another."""

from ..errors import LoadError

_X86_64 = (
    "leaq 1f(%rip), %rax; movq %rsp, (%rdi); movq %rbp, 8(%rdi); movq %rax, 16(%rdi); "
    "movq (%rsi), %rsp; movq 8(%rsi), %rbp; jmpq *16(%rsi); 1:"
)
_ARM64 = (
    "adr x2, 1f; mov x3, sp; stp x3, x29, [x0]; str x2, [x0, #16]; "
    "ldp x3, x29, [x1]; ldr x2, [x1, #16]; mov sp, x3; br x2; 1:"
)


def switch_source(triple: str) -> str:
    """IR for `@switch(from, to)` and `@prepare(context, stack_top, function)`.

    A switch saves only the stack, frame and code pointers. It declares every other register
    clobbered, so that the compiler saves those that are in use.
    """
    if triple.startswith("x86_64") and "windows" not in triple:
        code, inputs, return_address = _X86_64, ("rdi", "rsi"), 8
        clobbered = ["rax", "rbx", "rcx", "rdx", "flags", *(f"r{n}" for n in range(8, 16))]
        clobbered += [f"xmm{n}" for n in range(16)]
    elif triple.startswith(("aarch64", "arm64")) and "windows" not in triple:
        code, inputs, return_address = _ARM64, ("x0", "x1"), 0
        # Apple's systems reserve x18.
        clobbered = ["lr", "cc", *(f"x{n}" for n in range(2, 29) if n != 18 or "linux" in triple)]
        clobbered += [f"v{n}" for n in range(32)]
    else:
        raise LoadError(f"kernels run on x86-64 and arm64 under Linux or macOS, not on {triple}")
    constraints = [f"={{{name}}}" for name in inputs] + ["0", "1"]
    constraints += [f"~{{{name}}}" for name in (*clobbered, "memory")]
    code = code.replace("; ", "\\0A")
    return f"""
define internal void @switch(ptr %from, ptr %to) alwaysinline {{
  call {{ptr, ptr}} asm sideeffect "{code}", "{",".join(constraints)}"(ptr %from, ptr %to)
  ret void
}}

define internal void @prepare(ptr %context, ptr %top, ptr %function) alwaysinline {{
  %stack = getelementptr i8, ptr %top, i64 -{return_address}
  set %context, Context.stack, %stack
  set %context, Context.frame, null
  set %context, Context.code, %function
  ret void
}}
"""
