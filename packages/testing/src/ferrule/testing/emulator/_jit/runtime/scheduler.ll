; Runs the threads of a block as fibers. The macros get, set, field and bump are in layout.py.
;
; A thread runs until it exits or has to wait. One that exits hands its stack straight to the next,
; so a kernel that never waits is a plain loop. Native code never calls Python: it suspends itself
; with a request, and grid.py resumes it.

@ferrule.block = global ptr null
@ferrule.thread = global ptr null
@ferrule.clock = global i64 0
@polls = internal global i64 0
@turns = internal global i64 0
@host = internal global [3 x ptr] zeroinitializer

declare ptr @llvm.stacksave.p0()
declare i64 @llvm.cttz.i64(i64, i1)

define void @ferrule.resume(ptr %block) {
  store ptr %block, ptr @ferrule.block
  %thread = get %block, Block.current
  store ptr %thread, ptr @ferrule.thread
  %resume = field %block, Block.resume
  call void @switch(ptr @host, ptr %resume)
  store ptr null, ptr @ferrule.block
  ret void
}

define i64 @ferrule.request(i64 %request, i64 %a, i64 %b, i64 %c) noinline {
  %block = load ptr, ptr @ferrule.block
  %thread = load ptr, ptr @ferrule.thread
  set %block, Block.current, %thread
  set %block, Block.request, %request
  set %block, Block.a, %a
  set %block, Block.b, %b
  set %block, Block.c, %c
  %resume = field %block, Block.resume
  call void @switch(ptr %resume, ptr @host)
  %answer = get %block, Block.a
  ret i64 %answer
}

define internal i64 @tick() alwaysinline {
  %old = load i64, ptr @ferrule.clock
  %new = add i64 %old, 1
  store i64 %new, ptr @ferrule.clock
  ret i64 %new
}

define internal ptr @thread_at(ptr %block, i64 %index) alwaysinline {
  %threads = get %block, Block.threads
  %thread = getelementptr [$THREAD_SIZE x i8], ptr %threads, i64 %index
  ret ptr %thread
}

; The first frame of a thread's stack.
define internal void @run_threads() noreturn {
entry:
  %block = load ptr, ptr @ferrule.block
  %launch = get %block, Block.launch
  %first = load ptr, ptr @ferrule.thread
  %top = get %first, Thread.stack_top
  %params = get %launch, Launch.params
  %count = get %launch, Launch.threads
  br label %start
start:
  %started = bump %block, Block.started, 1
  %index = sub i64 %started, 1
  %thread = call ptr @thread_at(ptr %block, i64 %index)
  store ptr %thread, ptr @ferrule.thread
  store i64 0, ptr @polls
  set %thread, Thread.stack_top, %top
  %kernel = get %launch, Launch.entry
  call void %kernel(ptr %params)
  set %thread, Thread.state, $EXITED
  bump %block, Block.exited, 1
  ; Only a thread that has never waited goes on, so that warps keep their turns.
  %now = get %block, Block.started
  %alone = icmp eq i64 %now, %started
  %more = icmp ult i64 %now, %count
  %again = and i1 %alone, %more
  br i1 %again, label %start, label %leave
leave:
  %context = field %thread, Thread.context
  %scheduler = field %block, Block.scheduler
  call void @switch(ptr %context, ptr %scheduler)
  unreachable
}

define internal void @suspend(i64 %state) alwaysinline {
  %block = load ptr, ptr @ferrule.block
  %thread = load ptr, ptr @ferrule.thread
  set %thread, Thread.state, %state
  %context = field %thread, Thread.context
  %scheduler = field %block, Block.scheduler
  call void @switch(ptr %context, ptr %scheduler)
  ret void
}

define void @ferrule.exit() {
  %block = load ptr, ptr @ferrule.block
  bump %block, Block.exited, 1
  call void @suspend(i64 $EXITED)
  unreachable
}

; Afterwards Block.last_arrived and Block.last_votes count the threads and their votes.
define void @ferrule.barrier(i64 %vote) {
  %block = load ptr, ptr @ferrule.block
  bump %block, Block.arrived, 1
  bump %block, Block.votes, %vote
  call void @suspend(i64 $AT_BARRIER)
  ret void
}

; Waits for the live lanes of %mask to call with the same mask and kind, and returns the lanes that
; did; Block.lanes holds their values. With an empty mask it takes whichever lanes come.
define i64 @ferrule.exchange(i64 %mask, i64 %kind, i64 %value) {
  %thread = load ptr, ptr @ferrule.thread
  set %thread, Thread.mask, %mask
  set %thread, Thread.kind, %kind
  set %thread, Thread.value, %value
  call void @suspend(i64 $AT_WARP_OPERATION)
  %group = get %thread, Thread.mask
  ret i64 %group
}

define void @ferrule.yield() noinline {
  %block = load ptr, ptr @ferrule.block
  bump %block, Block.spinners, 1
  call void @suspend(i64 $SPINNING)
  ret void
}

; A thread that keeps reading memory that others write may be waiting for one of them.
define void @ferrule.poll() {
  %old = load i64, ptr @polls
  %new = add i64 %old, 1
  store i64 %new, ptr @polls
  %tired = icmp ugt i64 %new, 64
  br i1 %tired, label %yield, label %done
yield:
  call void @ferrule.yield()
  br label %done
done:
  ret void
}

; Called on a loop's back edge, so that Ctrl-C can end a kernel that never would.
define void @ferrule.loop() {
  %old = load i64, ptr @turns
  %new = add i64 %old, 1
  store i64 %new, ptr @turns
  %low = and i64 %new, 262143
  %due = icmp eq i64 %low, 0
  br i1 %due, label %pause, label %done
pause:
  call i64 @ferrule.request(i64 $PAUSED, i64 0, i64 0, i64 0)
  br label %done
done:
  ret void
}

define void @ferrule.check_stack() {
  %block = load ptr, ptr @ferrule.block
  %launch = get %block, Block.launch
  %thread = load ptr, ptr @ferrule.thread
  %top = get %thread, Thread.stack_top
  %size = get %launch, Launch.stack_size
  %reserve = get %launch, Launch.stack_reserve
  %room = sub i64 %reserve, %size
  %limit = getelementptr i8, ptr %top, i64 %room
  %here = call ptr @llvm.stacksave.p0()
  %over = icmp ult ptr %here, %limit
  br i1 %over, label %fail, label %done
fail:
  call i64 @ferrule.request(i64 $STACK_OVERFLOW, i64 0, i64 0, i64 0)
  unreachable
done:
  ret void
}

; Runs each lane that can run, and returns the live lanes << 32 | the lanes at a warp operation.
define internal i64 @run_lanes(ptr %block, i64 %first, i64 %end) alwaysinline {
entry:
  br label %lane
lane:
  %index = phi i64 [%first, %entry], [%next, %note]
  %lanes = phi i64 [0, %entry], [%lanes.new, %note]
  %thread = call ptr @thread_at(ptr %block, i64 %index)
  %started = get %block, Block.started
  %new = icmp uge i64 %index, %started
  br i1 %new, label %prepare, label %old
prepare:
  %launch = get %block, Block.launch
  %size = get %launch, Launch.stack_size
  %stacks = get %block, Block.stacks
  %above = add i64 %index, 1
  %offset = mul i64 %above, %size
  %top = getelementptr i8, ptr %stacks, i64 %offset
  set %thread, Thread.stack_top, %top
  call void @prepare(ptr %thread, ptr %top, ptr @run_threads)
  br label %run
old:
  %before = get %thread, Thread.state
  %ready = icmp eq i64 %before, $READY
  br i1 %ready, label %run, label %note
run:
  store ptr %thread, ptr @ferrule.thread
  store i64 0, ptr @polls
  %scheduler = field %block, Block.scheduler
  call void @switch(ptr %scheduler, ptr %thread)
  br label %note
note:
  %state = get %thread, Thread.state
  %waits = icmp eq i64 %state, $AT_WARP_OPERATION
  %gone = icmp eq i64 %state, $EXITED
  %live = select i1 %gone, i64 0, i64 4294967296
  %flags = select i1 %waits, i64 4294967297, i64 %live
  %number = and i64 %index, 31
  %bits = shl i64 %flags, %number
  %lanes.new = or i64 %lanes, %bits
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, %end
  br i1 %more, label %lane, label %done
done:
  ret i64 %lanes.new
}

; The lanes among %waiting that are at the same operation as %leader.
define internal i64 @group_of(ptr %warp, ptr %leader, i64 %waiting) alwaysinline {
entry:
  %mask = get %leader, Thread.mask
  %kind = get %leader, Thread.kind
  br label %lane
lane:
  %left = phi i64 [%waiting, %entry], [%left.new, %lane]
  %group = phi i64 [0, %entry], [%group.new, %lane]
  %number = call i64 @llvm.cttz.i64(i64 %left, i1 true)
  %thread = getelementptr [$THREAD_SIZE x i8], ptr %warp, i64 %number
  %its_mask = get %thread, Thread.mask
  %its_kind = get %thread, Thread.kind
  %same_mask = icmp eq i64 %mask, %its_mask
  %same_kind = icmp eq i64 %kind, %its_kind
  %same = and i1 %same_mask, %same_kind
  %bit = shl i64 1, %number
  %member = select i1 %same, i64 %bit, i64 0
  %group.new = or i64 %group, %member
  %left.new = xor i64 %left, %bit
  %more = icmp ne i64 %left.new, 0
  br i1 %more, label %lane, label %done
done:
  ret i64 %group.new
}

; Completes the warp operations that have all their lanes. False if there are none.
define internal i1 @resolve(ptr %block, ptr %warp, i64 %waiting, i64 %live) {
entry:
  %now = call i64 @tick()
  set %block, Block.resolved, %now
  %values = field %block, Block.lanes
  br label %gather
gather:
  %left = phi i64 [%waiting, %entry], [%left.new, %next]
  %any = phi i1 [false, %entry], [%any.new, %next]
  %lowest = call i64 @llvm.cttz.i64(i64 %left, i1 true)
  %leader = getelementptr [$THREAD_SIZE x i8], ptr %warp, i64 %lowest
  %group = call i64 @group_of(ptr %warp, ptr %leader, i64 %left)
  %mask = get %leader, Thread.mask
  %needed = and i64 %mask, %live
  %present = and i64 %needed, %group
  %complete = icmp eq i64 %present, %needed
  br i1 %complete, label %release, label %next
release:
  %members = phi i64 [%group, %gather], [%members.new, %release]
  %number = call i64 @llvm.cttz.i64(i64 %members, i1 true)
  %thread = getelementptr [$THREAD_SIZE x i8], ptr %warp, i64 %number
  %value = get %thread, Thread.value
  %slot = getelementptr i64, ptr %values, i64 %number
  store i64 %value, ptr %slot
  set %thread, Thread.mask, %group
  set %thread, Thread.state, $READY
  %below = sub i64 %members, 1
  %members.new = and i64 %members, %below
  %more_members = icmp ne i64 %members.new, 0
  br i1 %more_members, label %release, label %next
next:
  %any.new = or i1 %any, %complete
  %left.new = xor i64 %left, %group
  %more = icmp ne i64 %left.new, 0
  br i1 %more, label %gather, label %done
done:
  ret i1 %any.new
}

; Runs every warp until none of its lanes can go on.
define internal void @run_warps(ptr %block, i64 %count) alwaysinline {
entry:
  br label %warp
warp:
  %first = phi i64 [0, %entry], [%after, %next]
  %after = add i64 %first, 32
  %short = icmp ugt i64 %after, %count
  %end = select i1 %short, i64 %count, i64 %after
  br label %round
round:
  %rounds = phi i64 [0, %warp], [%rounds.new, %match]
  %lanes = call i64 @run_lanes(ptr %block, i64 %first, i64 %end)
  %waiting = and i64 %lanes, 4294967295
  %idle = icmp eq i64 %waiting, 0
  br i1 %idle, label %next, label %busy
busy:
  ; A warp that shuffles for ever may be polling for another warp.
  %rounds.new = add i64 %rounds, 1
  %greedy = icmp ugt i64 %rounds, 1024
  br i1 %greedy, label %preempt, label %match
match:
  %live = lshr i64 %lanes, 32
  %threads = call ptr @thread_at(ptr %block, i64 %first)
  %released = call i1 @resolve(ptr %block, ptr %threads, i64 %waiting, i64 %live)
  br i1 %released, label %round, label %next
preempt:
  bump %block, Block.spinners, 1
  br label %next
next:
  %exited = get %block, Block.exited
  %alive = icmp ult i64 %exited, %count
  %more = icmp ult i64 %after, %count
  %again = and i1 %alive, %more
  br i1 %again, label %warp, label %done
done:
  ret void
}

define internal void @wake(ptr %block, i64 %count, i64 %sleepers) {
entry:
  br label %loop
loop:
  %index = phi i64 [0, %entry], [%next, %loop]
  %thread = call ptr @thread_at(ptr %block, i64 %index)
  %state = get %thread, Thread.state
  %wakes = icmp eq i64 %state, %sleepers
  %new = select i1 %wakes, i64 $READY, i64 %state
  set %thread, Thread.state, %new
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}

define internal void @run_block(ptr %block, i64 %count) {
entry:
  br label %pass
pass:
  %fuel = bump %block, Block.fuel, -1
  %empty = icmp slt i64 %fuel, 0
  br i1 %empty, label %pause, label %run
pause:
  call i64 @ferrule.request(i64 $PAUSED, i64 0, i64 0, i64 0)
  br label %run
run:
  set %block, Block.spinners, 0
  call void @run_warps(ptr %block, i64 %count)
  %spinners = get %block, Block.spinners
  %spinning = icmp ne i64 %spinners, 0
  br i1 %spinning, label %stall, label %settled
stall:
  call i64 @ferrule.request(i64 $STALLED, i64 0, i64 0, i64 0)
  call void @wake(ptr %block, i64 %count, i64 $SPINNING)
  br label %pass
settled:
  %condemned = get %block, Block.condemned
  %innocent = icmp eq i64 %condemned, 0
  br i1 %innocent, label %count_threads, label %report
report:
  call i64 @ferrule.request(i64 $REPORT, i64 0, i64 0, i64 0)
  unreachable
count_threads:
  %exited = get %block, Block.exited
  %live = sub i64 %count, %exited
  %over = icmp eq i64 %live, 0
  br i1 %over, label %done, label %waiting
waiting:
  %arrived = get %block, Block.arrived
  %complete = icmp eq i64 %arrived, %live
  br i1 %complete, label %release, label %deadlock
release:
  %votes = get %block, Block.votes
  set %block, Block.last_votes, %votes
  set %block, Block.last_arrived, %arrived
  set %block, Block.votes, 0
  set %block, Block.arrived, 0
  %now = call i64 @tick()
  set %block, Block.synced, %now
  call void @wake(ptr %block, i64 %count, i64 $AT_BARRIER)
  br label %pass
deadlock:
  call i64 @ferrule.request(i64 $DEADLOCK, i64 0, i64 0, i64 0)
  unreachable
done:
  ret void
}

; The first frame of the scheduler's stack: takes blocks from the launch until none is left.
define internal void @run_blocks() noreturn {
entry:
  %block = load ptr, ptr @ferrule.block
  %launch = get %block, Block.launch
  %count = get %launch, Launch.threads
  %blocks = get %launch, Launch.blocks
  %width = get %launch, Launch.nctaid_x
  %height = get %launch, Launch.nctaid_y
  br label %take
take:
  %index = get %launch, Launch.next_block
  %more = icmp ult i64 %index, %blocks
  br i1 %more, label %run, label %finish
run:
  bump %launch, Launch.next_block, 1
  %x = urem i64 %index, %width
  %row = udiv i64 %index, %width
  %y = urem i64 %row, %height
  %z = udiv i64 %row, %height
  set %block, Block.index, %index
  set %block, Block.x, %x
  set %block, Block.y, %y
  set %block, Block.z, %z
  set %block, Block.started, 0
  set %block, Block.exited, 0
  set %block, Block.acquired, 0
  %now = call i64 @tick()
  set %block, Block.began, %now
  set %block, Block.synced, %now
  call void @run_block(ptr %block, i64 %count)
  br label %take
finish:
  call i64 @ferrule.request(i64 $FINISHED, i64 0, i64 0, i64 0)
  unreachable
}

; Numbers the threads, and makes the next @ferrule.resume start the scheduler.
define void @ferrule.open(ptr %block) {
entry:
  %launch = get %block, Block.launch
  %count = get %launch, Launch.threads
  %width = get %launch, Launch.ntid_x
  %height = get %launch, Launch.ntid_y
  %top = get %block, Block.stacks_end
  call void @prepare(ptr %block, ptr %top, ptr @run_blocks)
  br label %loop
loop:
  %index = phi i64 [0, %entry], [%next, %loop]
  %thread = call ptr @thread_at(ptr %block, i64 %index)
  %x = urem i64 %index, %width
  %row = udiv i64 %index, %width
  %y = urem i64 %row, %height
  %z = udiv i64 %row, %height
  set %thread, Thread.index, %index
  set %thread, Thread.x, %x
  set %thread, Thread.y, %y
  set %thread, Thread.z, %z
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}
