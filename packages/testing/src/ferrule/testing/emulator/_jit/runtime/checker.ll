; The checks that instrumented kernels call. The macros get, set, field and bump are in layout.py.
;
; Every byte of shared memory has a History, stamped by one clock that also stamps barriers, warp
; operations and fences. Every byte of the stacks has a flag that says that nothing wrote it.

; The value that the store being checked is about to write.
@ferrule.stored = global [16 x i8] zeroinitializer
@ferrule.clock = external global i64

declare i64 @ferrule.request(i64, i64, i64, i64)
declare i32 @memcmp(ptr, ptr, i64)
declare ptr @memchr(ptr, i32, i64)
declare ptr @memset(ptr, i32, i64)

define internal i64 @tick() alwaysinline {
  %old = load i64, ptr @ferrule.clock
  %new = add i64 %old, 1
  store i64 %new, ptr @ferrule.clock
  ret i64 %new
}

define internal i1 @has(i64 %flags, i64 %flag) alwaysinline {
  %bit = and i64 %flags, %flag
  %set = icmp ne i64 %bit, 0
  ret i1 %set
}

; Where the thread notes when it last met this lane of its warp.
define internal ptr @meeting(ptr %block, i64 %thread, i64 %other) alwaysinline {
  %times = get %block, Block.warp_times
  %lane = and i64 %other, 31
  %at = getelementptr [32 x i64], ptr %times, i64 %thread, i64 %lane
  ret ptr %at
}

; Reports a race unless %earlier is ordered before the running thread's access.
define internal void @check_order(ptr %earlier, i64 %address, i64 %use) {
entry:
  %block = load ptr, ptr @ferrule.block
  %thread = load ptr, ptr @ferrule.thread
  %time = get %earlier, Access.time
  %synced = get %block, Block.synced
  %recent = icmp sgt i64 %time, %synced
  %me = get %thread, Thread.index
  %who = get %earlier, Access.thread
  %foreign = icmp ne i64 %who, %me
  %open = and i1 %recent, %foreign
  br i1 %open, label %examine, label %done
examine:
  %its_use = get %earlier, Access.use
  %common = and i64 %use, %its_use
  %both_atomic = call i1 @has(i64 %common, i64 $ATOMIC)

  %distance = xor i64 %who, %me
  %same_warp = icmp ult i64 %distance, 32
  %at = call ptr @meeting(ptr %block, i64 %me, i64 %who)
  %met = load i64, ptr %at
  %met_since = icmp sgt i64 %met, %time
  %by_warp = and i1 %same_warp, %met_since

  ; A lock or a flag: the other thread has since fenced, and this one has then read atomically.
  %threads = get %block, Block.threads
  %other = getelementptr [$THREAD_SIZE x i8], ptr %threads, i64 %who
  %released = get %other, Thread.released
  %acquired = get %thread, Thread.acquired
  %published = icmp sgt i64 %released, %time
  %seen = icmp sgt i64 %acquired, %time
  %by_fence = and i1 %published, %seen

  %synchronized = or i1 %by_warp, %by_fence
  %fine = or i1 %synchronized, %both_atomic
  br i1 %fine, label %done, label %report
report:
  %record = ptrtoint ptr %earlier to i64
  call i64 @ferrule.request(i64 $RACE, i64 %address, i64 %record, i64 %use)
  unreachable
done:
  ret void
}

define internal void @record(ptr %access, i64 %now, i64 %use) alwaysinline {
  %thread = load ptr, ptr @ferrule.thread
  %me = get %thread, Thread.index
  %site = get %thread, Thread.site
  set %access, Access.time, %now
  set %access, Access.thread, %me
  set %access, Access.site, %site
  set %access, Access.use, %use
  ret void
}

; Checks and records an access to one byte. True if something had written it.
define internal i1 @check_byte(ptr %history, i64 %address, i64 %now, i64 %use, i1 %same) {
entry:
  %block = load ptr, ptr @ferrule.block
  %thread = load ptr, ptr @ferrule.thread
  %read = field %history, History.read
  %other_read = field %history, History.other_read
  %time = get %history, Access.time
  %began = get %block, Block.began
  %written = icmp sgt i64 %time, %began
  %writes = call i1 @has(i64 %use, i64 $WRITES)
  ; Storing the value that is there, as when all threads set one flag, changes no result.
  %harmless = and i1 %same, %written
  br i1 %harmless, label %done, label %check
check:
  call void @check_order(ptr %history, i64 %address, i64 %use)
  br i1 %writes, label %write, label %load
write:
  call void @check_order(ptr %read, i64 %address, i64 %use)
  call void @check_order(ptr %other_read, i64 %address, i64 %use)
  call void @record(ptr %history, i64 %now, i64 %use)
  br label %done
load:
  %me = get %thread, Thread.index
  %reader = get %read, Access.thread
  %again = icmp eq i64 %reader, %me
  br i1 %again, label %note, label %keep
keep:
  %previous = load [4 x i64], ptr %read
  store [4 x i64] %previous, ptr %other_read
  br label %note
note:
  call void @record(ptr %read, i64 %now, i64 %use)
  br label %done
done:
  ret i1 %written
}

define internal void @check_shared(ptr %pointer, i64 %offset, i64 %size, i64 %use, ptr %new) {
entry:
  %block = load ptr, ptr @ferrule.block
  %shadow = get %block, Block.shadow
  %address = ptrtoint ptr %pointer to i64
  %now = call i64 @tick()
  %known = icmp ne ptr %new, null
  br i1 %known, label %compare, label %start
compare:
  %difference = call i32 @memcmp(ptr %pointer, ptr %new, i64 %size)
  %equal = icmp eq i32 %difference, 0
  br label %start
start:
  %same = phi i1 [false, %entry], [%equal, %compare]
  br label %byte
byte:
  %index = phi i64 [0, %start], [%next, %byte]
  %any = phi i1 [false, %start], [%any.new, %byte]
  %position = add i64 %offset, %index
  %history = getelementptr [$HISTORY_SIZE x i8], ptr %shadow, i64 %position
  %written = call i1 @check_byte(ptr %history, i64 %address, i64 %now, i64 %use, i1 %same)
  %any.new = or i1 %any, %written
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, %size
  br i1 %more, label %byte, label %judge
judge:
  ; One written byte is enough: a record has padding, and a narrow atomic reads its whole word.
  %reads = call i1 @has(i64 %use, i64 $READS)
  %blind = icmp ugt i1 %reads, %any.new
  br i1 %blind, label %report, label %done
report:
  call i64 @ferrule.request(i64 $UNWRITTEN, i64 %address, i64 %size, i64 %use)
  br label %done
done:
  ret void
}

define internal ptr @flags_of(ptr %pointer) alwaysinline {
  %block = load ptr, ptr @ferrule.block
  %distance = get %block, Block.local_shadow
  %flags = getelementptr i8, ptr %pointer, i64 %distance
  ret ptr %flags
}

define void @ferrule.check_local(ptr %pointer, i64 %size, i64 %unwritten) {
  %flags = call ptr @flags_of(ptr %pointer)
  %flag = trunc i64 %unwritten to i32
  call ptr @memset(ptr %flags, i32 %flag, i64 %size)
  ret void
}

define internal void @check_stack_access(ptr %pointer, i64 %size, i64 %use) alwaysinline {
entry:
  %flags = call ptr @flags_of(ptr %pointer)
  %reads = call i1 @has(i64 %use, i64 $READS)
  br i1 %reads, label %load, label %write
write:
  call ptr @memset(ptr %flags, i32 0, i64 %size)
  ret void
load:
  %written = call ptr @memchr(ptr %flags, i32 0, i64 %size)
  %blind = icmp eq ptr %written, null
  br i1 %blind, label %report, label %done
report:
  %address = ptrtoint ptr %pointer to i64
  call i64 @ferrule.request(i64 $UNWRITTEN, i64 %address, i64 %size, i64 %use)
  unreachable
done:
  ret void
}

; Asks Python about any address outside the ranges that it has already approved.
define internal void @check_global(ptr %launch, i64 %address, i64 %size, i64 %use) alwaysinline {
entry:
  %ranges = field %launch, Launch.ranges
  %end = add i64 %address, %size
  br label %range
range:
  %index = phi i64 [0, %entry], [%next, %miss]
  %low_at = getelementptr [2 x i64], ptr %ranges, i64 %index, i64 0
  %high_at = getelementptr [2 x i64], ptr %ranges, i64 %index, i64 1
  %low = load i64, ptr %low_at
  %high = load i64, ptr %high_at
  %above = icmp uge i64 %address, %low
  %starts = icmp ult i64 %address, %high
  %ends = icmp ule i64 %end, %high
  %below = and i1 %starts, %ends
  %inside = and i1 %above, %below
  br i1 %inside, label %done, label %miss
miss:
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, $KNOWN_RANGES
  br i1 %more, label %range, label %ask
ask:
  call i64 @ferrule.request(i64 $UNKNOWN_ADDRESS, i64 %address, i64 %size, i64 %use)
  br label %done
done:
  ret void
}

; %new is null, or points to the bytes that a store is about to write.
define void @ferrule.check_access(ptr %pointer, i64 %size, i64 %align, i64 %use, ptr %new) {
entry:
  %block = load ptr, ptr @ferrule.block
  %launch = get %block, Block.launch
  %address = ptrtoint ptr %pointer to i64
  %empty = icmp eq i64 %size, 0
  br i1 %empty, label %done, label %alignment
alignment:
  %low_bits = sub i64 %align, 1
  %askew = call i1 @has(i64 %address, i64 %low_bits)
  br i1 %askew, label %misaligned, label %classify
misaligned:
  call i64 @ferrule.request(i64 $MISALIGNED, i64 %address, i64 %align, i64 %use)
  unreachable
classify:
  %base = ptrtoint ptr @ferrule.shared to i64
  %offset = sub i64 %address, %base
  %end = add i64 %offset, %size
  %capacity = get %launch, Launch.shared_size
  %starts = icmp ult i64 %offset, %capacity
  %ends = icmp ule i64 %end, %capacity
  %is_shared = and i1 %starts, %ends
  br i1 %is_shared, label %shared, label %private
shared:
  call void @check_shared(ptr %pointer, i64 %offset, i64 %size, i64 %use, ptr %new)
  ret void
private:
  %low = get %block, Block.stacks
  %high = get %block, Block.stacks_end
  %last = getelementptr i8, ptr %pointer, i64 %size
  %above = icmp uge ptr %pointer, %low
  %below = icmp ult ptr %last, %high
  %is_local = and i1 %above, %below
  br i1 %is_local, label %local, label %global
local:
  call void @check_stack_access(ptr %pointer, i64 %size, i64 %use)
  ret void
global:
  call void @check_global(ptr %launch, i64 %address, i64 %size, i64 %use)
  ret void
done:
  ret void
}

define void @ferrule.check_barrier() {
entry:
  %block = load ptr, ptr @ferrule.block
  %thread = load ptr, ptr @ferrule.thread
  %site = get %thread, Thread.site
  %expected = get %block, Block.barrier_site
  set %block, Block.barrier_site, %site
  %arrived = get %block, Block.arrived
  %first = icmp eq i64 %arrived, 0
  %same = icmp eq i64 %site, %expected
  %fine = or i1 %first, %same
  br i1 %fine, label %done, label %report
report:
  call i64 @ferrule.request(i64 $DIVERGED, i64 0, i64 0, i64 0)
  unreachable
done:
  ret void
}

define void @ferrule.check_mask(i64 %mask) {
entry:
  %thread = load ptr, ptr @ferrule.thread
  %me = get %thread, Thread.index
  %lane = and i64 %me, 31
  %bit = shl i64 1, %lane
  %named = call i1 @has(i64 %mask, i64 %bit)
  br i1 %named, label %done, label %report
report:
  call i64 @ferrule.request(i64 $NOT_IN_MASK, i64 %mask, i64 0, i64 0)
  unreachable
done:
  ret void
}

; Lanes of %mask that have exited count as met, as they do at a barrier.
define void @ferrule.check_exchanged(i64 %mask) {
entry:
  %block = load ptr, ptr @ferrule.block
  %thread = load ptr, ptr @ferrule.thread
  %me = get %thread, Thread.index
  %time = get %block, Block.resolved
  br label %loop
loop:
  %lane = phi i64 [0, %entry], [%next, %loop]
  %at = call ptr @meeting(ptr %block, i64 %me, i64 %lane)
  %old = load i64, ptr %at
  %bit = shl i64 1, %lane
  %met = call i1 @has(i64 %mask, i64 %bit)
  %new = select i1 %met, i64 %time, i64 %old
  store i64 %new, ptr %at
  %next = add i64 %lane, 1
  %more = icmp ult i64 %next, 32
  br i1 %more, label %loop, label %done
done:
  ret void
}

define void @ferrule.check_release() {
  %thread = load ptr, ptr @ferrule.thread
  %now = call i64 @tick()
  set %thread, Thread.released, %now
  ret void
}

define void @ferrule.check_acquire() {
  %thread = load ptr, ptr @ferrule.thread
  %now = call i64 @tick()
  set %thread, Thread.acquired, %now
  ret void
}
