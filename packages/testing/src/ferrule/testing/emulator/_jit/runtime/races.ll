; Finds data races. It is compiled together with checker.ll.
;
; One clock stamps accesses, barriers, warp operations and fences. Each byte of shared memory has a
; History. Global memory is too large for that, so its elements share a table of Cells, where a
; newcomer evicts the occupant. Whatever is forgotten can hide a race, but never invents one.

@ferrule.clock = external global i64

define internal i64 @tick() alwaysinline {
  %old = load i64, ptr @ferrule.clock
  %new = add i64 %old, 1
  store i64 %new, ptr @ferrule.clock
  ret i64 %new
}

; The running thread's number in its launch.
define internal i64 @identity() alwaysinline {
  %block = load ptr, ptr @ferrule.block
  %thread = load ptr, ptr @ferrule.thread
  %number = get %block, Block.index
  %first = mul i64 %number, $BLOCK_THREADS
  %index = get %thread, Thread.index
  %identity = add i64 %first, %index
  ret i64 %identity
}

; Holds the time up to which the accesses of a lane are ordered before those of a thread.
define internal ptr @meeting(ptr %block, i64 %thread, i64 %other) alwaysinline {
  %times = get %block, Block.warp_times
  %index = urem i64 %thread, $BLOCK_THREADS
  %lane = and i64 %other, 31
  %at = getelementptr [32 x i64], ptr %times, i64 %index, i64 %lane
  ret ptr %at
}

; Whether %earlier comes before the running thread's access in every run. Nothing up to the time
; %floor counts.
define internal i1 @ordered(ptr %earlier, i64 %me, i64 %floor) alwaysinline {
entry:
  %time = get %earlier, Access.time
  %who = get %earlier, Access.thread
  %stale = icmp sle i64 %time, %floor
  %mine = icmp eq i64 %who, %me
  %plain = or i1 %stale, %mine
  br i1 %plain, label %done, label %examine
done:
  ret i1 true
examine:
  %block = load ptr, ptr @ferrule.block
  %distance = xor i64 %who, %me
  %same_block = icmp ult i64 %distance, $BLOCK_THREADS
  %synced = get %block, Block.synced
  %synced_since = icmp sgt i64 %synced, %time
  %by_barrier = and i1 %same_block, %synced_since

  %same_warp = icmp ult i64 %distance, 32
  %at = call ptr @meeting(ptr %block, i64 %me, i64 %who)
  %met = load i64, ptr %at
  %met_since = icmp sgt i64 %met, %time
  %by_warp = and i1 %same_warp, %met_since

  ; A lock, a flag or a grid's barrier. Any thread's fence counts, and any atomic read in this
  ; block, because one thread often acts for its block.
  %acquired = get %block, Block.acquired
  %by_fence = icmp sgt i64 %acquired, %time

  %by_waiting = or i1 %by_barrier, %by_warp
  %fine = or i1 %by_waiting, %by_fence
  ret i1 %fine
}

; Reports a race unless %earlier is ordered before the running thread's access.
define internal void @check_order(ptr %earlier, i64 %me, i64 %floor, i64 %address, i64 %use)
    alwaysinline {
entry:
  %fine = call i1 @ordered(ptr %earlier, i64 %me, i64 %floor)
  br i1 %fine, label %done, label %examine
examine:
  %its_use = get %earlier, Access.use
  %common = and i64 %use, %its_use
  %both_atomic = call i1 @has(i64 %common, i64 $ATOMIC)
  ; A loop around a compare-and-swap starts from a plain read, which may be out of date.
  %either = or i64 %use, %its_use
  %swaps = call i1 @has(i64 %either, i64 $GUESSES)
  %both_write = call i1 @has(i64 %common, i64 $WRITES)
  %guess = icmp ugt i1 %swaps, %both_write
  %allowed = or i1 %both_atomic, %guess
  br i1 %allowed, label %done, label %report
report:
  %record = ptrtoint ptr %earlier to i64
  call i64 @ferrule.request(i64 $RACE, i64 %address, i64 %record, i64 %use)
  unreachable
done:
  ret void
}

define internal void @record(ptr %access, i64 %me, i64 %now, i64 %use) alwaysinline {
  %thread = load ptr, ptr @ferrule.thread
  %site = get %thread, Thread.site
  set %access, Access.time, %now
  set %access, Access.thread, %me
  set %access, Access.site, %site
  set %access, Access.use, %use
  ret void
}

; Moves %access to History.other_read, unless that holds a thread that is farther away: the farther
; it is, the fewer kinds of synchronisation reach it.
define internal void @set_aside(ptr %history, ptr %access, i64 %me, i64 %floor) alwaysinline {
entry:
  %other = field %history, History.other_read
  %past = call i1 @ordered(ptr %other, i64 %me, i64 %floor)
  %near = get %access, Access.thread
  %far = get %other, Access.thread
  %near_distance = xor i64 %near, %me
  %far_distance = xor i64 %far, %me
  %farther = icmp uge i64 %near_distance, %far_distance
  %better = or i1 %past, %farther
  br i1 %better, label %move, label %done
move:
  %moved = load [4 x i64], ptr %access
  store [4 x i64] %moved, ptr %other
  br label %done
done:
  ret void
}

; Checks and records an access. A store that does not change the value, as when all threads set one
; flag, is like a read: it clashes only with a store that does.
define internal void @check_history(ptr %history, i64 %floor, i64 %address, i64 %now, i64 %use,
    i1 %changes) {
entry:
  %me = call i64 @identity()
  %read = field %history, History.read
  %other_read = field %history, History.other_read
  %written = get %history, Access.time
  br i1 %changes, label %write, label %look
write:
  call void @check_order(ptr %history, i64 %me, i64 %floor, i64 %address, i64 %use)
  call void @check_order(ptr %read, i64 %me, i64 %floor, i64 %address, i64 %use)
  call void @check_order(ptr %other_read, i64 %me, i64 %floor, i64 %address, i64 %use)
  ; A thread that clears a sum and adds to it must not hide the clearing from the other adders.
  %old_use = get %history, Access.use
  %was_atomic = call i1 @has(i64 %old_use, i64 $ATOMIC)
  %is_atomic = call i1 @has(i64 %use, i64 $ATOMIC)
  %covers = icmp ugt i1 %is_atomic, %was_atomic
  br i1 %covers, label %keep_write, label %note_write
keep_write:
  call void @set_aside(ptr %history, ptr %history, i64 %me, i64 %floor)
  br label %note_write
note_write:
  call void @record(ptr %history, i64 %me, i64 %now, i64 %use)
  ret void
look:
  ; A thread may read what it has stored itself, whoever stored the same before it.
  %reader = get %read, Access.thread
  %read_time = get %read, Access.time
  %again = icmp eq i64 %reader, %me
  %since = icmp sgt i64 %read_time, %written
  %known = and i1 %again, %since
  %stores = call i1 @has(i64 %use, i64 $WRITES)
  %harmless = or i1 %known, %stores
  br i1 %harmless, label %make_room, label %check_read
check_read:
  call void @check_order(ptr %history, i64 %me, i64 %floor, i64 %address, i64 %use)
  br label %make_room
make_room:
  %past = call i1 @ordered(ptr %read, i64 %me, i64 %floor)
  br i1 %past, label %note_read, label %keep_read
keep_read:
  call void @set_aside(ptr %history, ptr %read, i64 %me, i64 %floor)
  br label %note_read
note_read:
  call void @record(ptr %read, i64 %me, i64 %now, i64 %use)
  ret void
}

; Accesses are compared only if they have the same address and size.
define internal void @check_cell(ptr %launch, i64 %address, i64 %size, i64 %use, i1 %changes) {
entry:
  ; Neighbouring elements get neighbouring cells, and distant stretches start at unrelated ones.
  %width = call i64 @llvm.cttz.i64(i64 %size, i1 true)
  %element = lshr i64 %address, %width
  %stretch = udiv i64 %element, $CELLS
  %mixed = mul i64 %stretch, -7046029254386353131
  %start = lshr i64 %mixed, 32
  %sum = add i64 %element, %start
  %index = urem i64 %sum, $CELLS
  %cells = get %launch, Launch.cells
  %cell = getelementptr [$CELL_SIZE x i8], ptr %cells, i64 %index
  %its_address = get %cell, Cell.address
  %its_size = get %cell, Cell.size
  %its_launch = get %cell, Cell.launch
  %number = get %launch, Launch.number
  %same_address = icmp eq i64 %its_address, %address
  %same_size = icmp eq i64 %its_size, %size
  %same_launch = icmp eq i64 %its_launch, %number
  %same_place = and i1 %same_address, %same_size
  %same = and i1 %same_place, %same_launch
  br i1 %same, label %check, label %evict
evict:
  call ptr @memset(ptr %cell, i32 0, i64 $HISTORY_SIZE)
  set %cell, Cell.address, %address
  set %cell, Cell.size, %size
  set %cell, Cell.launch, %number
  br label %check
check:
  %now = call i64 @tick()
  call void @check_history(ptr %cell, i64 0, i64 %address, i64 %now, i64 %use, i1 %changes)
  ret void
}

; Lanes of %mask that have exited count as met, as they do at a barrier. A lane outside it counts as
; met when one inside it last met that lane.
define void @ferrule.check_exchanged(i64 %mask) {
entry:
  %block = load ptr, ptr @ferrule.block
  %launch = get %block, Block.launch
  %count = get %launch, Launch.threads
  %thread = load ptr, ptr @ferrule.thread
  %me = get %thread, Thread.index
  %warp = and i64 %me, -32
  %time = get %block, Block.resolved
  br label %loop
loop:
  %lane = phi i64 [0, %entry], [%next, %note]
  %at = call ptr @meeting(ptr %block, i64 %me, i64 %lane)
  %old = load i64, ptr %at
  %bit = shl i64 1, %lane
  %met = call i1 @has(i64 %mask, i64 %bit)
  br i1 %met, label %note, label %hear
hear:
  %left = phi i64 [%mask, %loop], [%left.new, %hear]
  %latest = phi i64 [%old, %loop], [%latest.new, %hear]
  %lowest = call i64 @llvm.cttz.i64(i64 %left, i1 true)
  %named = add i64 %warp, %lowest
  %exists = icmp ult i64 %named, %count
  %partner = select i1 %exists, i64 %named, i64 %me
  %its_at = call ptr @meeting(ptr %block, i64 %partner, i64 %lane)
  %its = load i64, ptr %its_at
  %later = icmp sgt i64 %its, %latest
  %latest.new = select i1 %later, i64 %its, i64 %latest
  %below = sub i64 %left, 1
  %left.new = and i64 %left, %below
  %more_partners = icmp ne i64 %left.new, 0
  br i1 %more_partners, label %hear, label %note
note:
  %new = phi i64 [%time, %loop], [%latest.new, %hear]
  store i64 %new, ptr %at
  %next = add i64 %lane, 1
  %more = icmp ult i64 %next, 32
  br i1 %more, label %loop, label %done
done:
  ret void
}

define void @ferrule.check_release() {
  %block = load ptr, ptr @ferrule.block
  %launch = get %block, Block.launch
  %now = call i64 @tick()
  set %launch, Launch.released, %now
  ret void
}

define void @ferrule.check_acquire() {
  %block = load ptr, ptr @ferrule.block
  %launch = get %block, Block.launch
  %released = get %launch, Launch.released
  set %block, Block.acquired, %released
  ret void
}
