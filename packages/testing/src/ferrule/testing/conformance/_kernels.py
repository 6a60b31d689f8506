"""The suite's kernels, once for GPUs and once for devices that load NVVM IR.

add(int *p, int value, int n)       p[i] += value for i < n
widen(char a, double b, short c, double *out, float d)      out[:] = a, b, c, d
shape(int *out)                     out[:] = blockDim, gridDim
via_shared(int *out, int index)     passes 77 through dynamic shared memory at index
bump()                              counter += 1, which starts at 40
delay(uint64 nanoseconds)           keeps a GPU busy; an emulator defers work anyway
"""

from ferrule.driver import Context, Module

HEADER = ".version 7.8\n.target sm_70\n.address_size 64\n"

PTX = (
    HEADER
    + """
.visible .global .align 4 .u32 counter = 40;
.extern .shared .align 4 .b8 tile[];

.visible .entry add(.param .u64 p, .param .u32 value, .param .u32 n) {
    .reg .u32 %i, %a, %b, %v;  .reg .u64 %at;  .reg .pred %past;
    mov.u32 %a, %ctaid.x;  mov.u32 %b, %ntid.x;  mov.u32 %i, %tid.x;
    mad.lo.u32 %i, %a, %b, %i;
    ld.param.u32 %a, [n];
    setp.ge.u32 %past, %i, %a;
    @%past ret;
    ld.param.u64 %at, [p];  mad.wide.u32 %at, %i, 4, %at;
    ld.param.u32 %v, [value];  ld.u32 %a, [%at];  add.u32 %a, %a, %v;  st.u32 [%at], %a;
    ret;
}

.visible .entry widen(.param .s8 a, .param .f64 b, .param .s16 c, .param .u64 out, .param .f32 d) {
    .reg .s32 %i;  .reg .f32 %f;  .reg .f64 %x;  .reg .u64 %at;
    ld.param.u64 %at, [out];
    ld.param.s8 %i, [a];  cvt.rn.f64.s32 %x, %i;  st.f64 [%at], %x;
    ld.param.f64 %x, [b];  st.f64 [%at+8], %x;
    ld.param.s16 %i, [c];  cvt.rn.f64.s32 %x, %i;  st.f64 [%at+16], %x;
    ld.param.f32 %f, [d];  cvt.f64.f32 %x, %f;  st.f64 [%at+24], %x;
    ret;
}

.visible .entry shape(.param .u64 out) {
    .reg .u32 %v;  .reg .u64 %at;
    ld.param.u64 %at, [out];
    mov.u32 %v, %ntid.x;  st.u32 [%at], %v;
    mov.u32 %v, %ntid.y;  st.u32 [%at+4], %v;
    mov.u32 %v, %ntid.z;  st.u32 [%at+8], %v;
    mov.u32 %v, %nctaid.x;  st.u32 [%at+12], %v;
    mov.u32 %v, %nctaid.y;  st.u32 [%at+16], %v;
    mov.u32 %v, %nctaid.z;  st.u32 [%at+20], %v;
    ret;
}

.visible .entry via_shared(.param .u64 out, .param .u32 index) {
    .reg .u32 %i, %cell, %v;  .reg .u64 %at;
    ld.param.u32 %i, [index];  mov.u32 %cell, tile;  mad.lo.u32 %cell, %i, 4, %cell;
    st.volatile.shared.u32 [%cell], 77;  ld.volatile.shared.u32 %v, [%cell];
    ld.param.u64 %at, [out];  st.u32 [%at], %v;
    ret;
}

.visible .entry bump() {
    red.global.add.u32 [counter], 1;
    ret;
}

.visible .entry delay(.param .u64 nanoseconds) {
    .reg .u64 %now, %end;  .reg .pred %early;
    ld.param.u64 %end, [nanoseconds];  mov.u64 %now, %globaltimer;  add.u64 %end, %end, %now;
again:
    mov.u64 %now, %globaltimer;  setp.lt.u64 %early, %now, %end;
    @%early bra again;
    ret;
}
"""
)

_LAYOUT = (
    "e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-i128:128:128-f32:32:32-f64:64:64-"
    "v16:16:16-v32:32:32-v64:64:64-v128:128:128-n16:32:64"
)
_SHAPE = [f"{register}.{axis}" for register in ("ntid", "nctaid") for axis in "xyz"]
_DECLARATIONS = "\n".join(
    f"declare i32 @llvm.nvvm.read.ptx.sreg.{name}()" for name in (*_SHAPE, "tid.x", "ctaid.x")
)
_STORE_SHAPE = "\n".join(
    f"  %v{i} = call i32 @llvm.nvvm.read.ptx.sreg.{name}()\n"
    f"  %p{i} = getelementptr i32, i32* %out, i64 {i}\n  store i32 %v{i}, i32* %p{i}"
    for i, name in enumerate(_SHAPE)
)

NVVM_IR = f"""
target triple = "nvptx64-nvidia-cuda"
target datalayout = "{_LAYOUT}"

@counter = addrspace(1) global i32 40, align 4
@tile = external addrspace(3) global [0 x i32], align 4
{_DECLARATIONS}

define void @add(i32* %p, i32 %value, i32 %n) {{
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %width = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %first = mul i32 %block, %width
  %i = add i32 %first, %thread
  %within = icmp ult i32 %i, %n
  br i1 %within, label %work, label %done
work:
  %at = getelementptr i32, i32* %p, i32 %i
  %old = load i32, i32* %at
  %new = add i32 %old, %value
  store i32 %new, i32* %at
  br label %done
done:
  ret void
}}

define void @widen(i8 %a, double %b, i16 %c, double* %out, float %d) {{
  %x0 = sitofp i8 %a to double
  store double %x0, double* %out
  %p1 = getelementptr double, double* %out, i64 1
  store double %b, double* %p1
  %x2 = sitofp i16 %c to double
  %p2 = getelementptr double, double* %out, i64 2
  store double %x2, double* %p2
  %x3 = fpext float %d to double
  %p3 = getelementptr double, double* %out, i64 3
  store double %x3, double* %p3
  ret void
}}

define void @shape(i32* %out) {{
{_STORE_SHAPE}
  ret void
}}

define void @via_shared(i32* %out, i32 %index) {{
  %cell = getelementptr [0 x i32], [0 x i32] addrspace(3)* @tile, i32 0, i32 %index
  store volatile i32 77, i32 addrspace(3)* %cell
  %value = load volatile i32, i32 addrspace(3)* %cell
  store i32 %value, i32* %out
  ret void
}}

define void @bump() {{
  %old = atomicrmw add i32 addrspace(1)* @counter, i32 1 monotonic
  ret void
}}

define void @delay(i64 %nanoseconds) {{
  ret void
}}

!nvvmir.version = !{{!0}}
!nvvm.annotations = !{{!1, !2, !3, !4, !5, !6}}
!0 = !{{i32 2, i32 0}}
!1 = !{{void (i32*, i32, i32)* @add, !"kernel", i32 1}}
!2 = !{{void (i8, double, i16, double*, float)* @widen, !"kernel", i32 1}}
!3 = !{{void (i32*)* @shape, !"kernel", i32 1}}
!4 = !{{void (i32*, i32)* @via_shared, !"kernel", i32 1}}
!5 = !{{void ()* @bump, !"kernel", i32 1}}
!6 = !{{void (i64)* @delay, !"kernel", i32 1}}
"""


def load(context: Context) -> Module:
    """Load the kernels in the form that the device takes."""
    return context.create_module_image(NVVM_IR if context.device.code_format == "nvvm-ir" else PTX)
