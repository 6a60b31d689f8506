; Turns a kernel's stray access into a request instead of the end of the process. The handler is
; installed only while a kernel runs. The layouts and numbers are Linux's on 64-bit machines.

%sigaction = type {ptr, [16 x i64], i32, ptr}

; SA_SIGINFO | SA_NODEFER: the handler never returns, so the signal must not stay blocked.
@action = internal constant %sigaction {ptr @on_fault, [16 x i64] zeroinitializer, i32 1073741828, ptr null}
@previous = internal global %sigaction zeroinitializer

declare i32 @sigaction(i32, ptr, ptr)

define internal void @on_fault(i32 %signal, ptr %info, ptr %context) {
entry:
  %block = load ptr, ptr @ferrule.block
  %running = icmp ne ptr %block, null
  br i1 %running, label %locate, label %foreign
locate:
  %here = call ptr @llvm.stacksave.p0()
  %low = get %block, Block.stacks
  %high = get %block, Block.stacks_end
  %above = icmp uge ptr %here, %low
  %below = icmp ult ptr %here, %high
  %ours = and i1 %above, %below
  br i1 %ours, label %report, label %foreign
report:
  %at = getelementptr i8, ptr %info, i64 16
  %address = load i64, ptr %at
  call i64 @ferrule.request(i64 $SEGFAULT, i64 %address, i64 0, i64 0)
  unreachable
foreign:
  ; Another host thread faulted. It does so again on return, into the handler that was there.
  call i32 @sigaction(i32 11, ptr @previous, ptr null)
  ret void
}

define void @ferrule.resume_guarded(ptr %block) {
  call i32 @sigaction(i32 11, ptr @action, ptr @previous)
  call void @ferrule.resume(ptr %block)
  call i32 @sigaction(i32 11, ptr @previous, ptr null)
  ret void
}
