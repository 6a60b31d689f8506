; The checks that instrumented kernels call. The macros get, set, field and bump are in layout.py.
;
; Every byte of the stacks has a flag that says that nothing wrote it. Shared memory has the
; histories of races.ll for that, and global memory starts full of a filler.

; The value that the store being checked is about to write, then the one that a swap expects.
@ferrule.stored = global [16 x i8] zeroinitializer
@ferrule.expected = global [16 x i8] zeroinitializer

declare i64 @ferrule.request(i64, i64, i64, i64)
declare i64 @llvm.cttz.i64(i64, i1)
declare i32 @memcmp(ptr, ptr, i64)
declare ptr @memchr(ptr, i32, i64)
declare ptr @memset(ptr, i32, i64)

define internal i1 @has(i64 %flags, i64 %flag) alwaysinline {
  %bit = and i64 %flags, %flag
  %set = icmp ne i64 %bit, 0
  ret i1 %set
}

define internal i1 @wants(i64 %check) alwaysinline {
  %block = load ptr, ptr @ferrule.block
  %launch = get %block, Block.launch
  %checks = get %launch, Launch.checks
  %wanted = call i1 @has(i64 %checks, i64 %check)
  ret i1 %wanted
}

; Whether an access changes the bytes at %pointer. A store of unknown bytes is taken to.
define internal i1 @changes(ptr %pointer, i64 %size, i64 %use, ptr %new) alwaysinline {
entry:
  %known = icmp ne ptr %new, null
  br i1 %known, label %compare, label %assume
compare:
  %difference = call i32 @memcmp(ptr %pointer, ptr %new, i64 %size)
  %differs = icmp ne i32 %difference, 0
  ret i1 %differs
assume:
  %writes = call i1 @has(i64 %use, i64 $WRITES)
  ret i1 %writes
}

define internal void @check_shared(ptr %pointer, i64 %offset, i64 %size, i64 %use, ptr %new) {
entry:
  %block = load ptr, ptr @ferrule.block
  %shadow = get %block, Block.shadow
  %began = get %block, Block.began
  %address = ptrtoint ptr %pointer to i64
  %now = call i64 @tick()
  ; Histories also tell what was written, so they are kept even if no race is wanted.
  %racing = call i1 @wants(i64 $SHARED_RACES)
  %floor = select i1 %racing, i64 %began, i64 %now
  %differs = call i1 @changes(ptr %pointer, i64 %size, i64 %use, ptr %new)
  %writes = call i1 @has(i64 %use, i64 $WRITES)
  %swaps = call i1 @has(i64 %use, i64 $SWAPS)
  br label %byte
byte:
  %index = phi i64 [0, %entry], [%next, %step]
  %any = phi i1 [false, %entry], [%any.new, %step]
  %position = add i64 %offset, %index
  %history = getelementptr [$HISTORY_SIZE x i8], ptr %shadow, i64 %position
  %time = get %history, Access.time
  %written = icmp sgt i64 %time, %began
  br i1 %swaps, label %swap, label %check
swap:
  ; A narrow atomic swaps its whole word, and leaves the neighbours' bytes as they are.
  br i1 %differs, label %compare, label %step
compare:
  %old_at = getelementptr i8, ptr %pointer, i64 %index
  %new_at = getelementptr i8, ptr %new, i64 %index
  %old_byte = load i8, ptr %old_at
  %new_byte = load i8, ptr %new_at
  %kept = icmp eq i8 %old_byte, %new_byte
  br i1 %kept, label %step, label %check
check:
  %first = icmp ugt i1 %writes, %written
  %changes = or i1 %differs, %first
  call void @check_history(ptr %history, i64 %floor, i64 %address, i64 %now, i64 %use, i1 %changes)
  br label %step
step:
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
  call void @report_unwritten(i64 %address, i64 %size, i64 %use)
  br label %done
done:
  ret void
}

define internal void @report_unwritten(i64 %address, i64 %size, i64 %use) {
entry:
  %wanted = call i1 @wants(i64 $UNWRITTEN_READS)
  br i1 %wanted, label %report, label %done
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
  call void @report_unwritten(i64 %address, i64 %size, i64 %use)
  br label %done
done:
  ret void
}

; Asks Python about any address outside the ranges that it has already approved.
define internal void @check_range(ptr %launch, i64 %address, i64 %size, i64 %use) alwaysinline {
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

define internal void @check_global(ptr %launch, ptr %pointer, i64 %size, i64 %use, ptr %new) {
entry:
  %address = ptrtoint ptr %pointer to i64
  ; A copy carries the filler along, and only its use is a bug.
  %loads = call i1 @has(i64 %use, i64 $READS)
  %copies = call i1 @has(i64 %use, i64 $COPIES)
  %reads = icmp ugt i1 %loads, %copies
  br i1 %reads, label %look, label %classify
look:
  %start = and i64 %address, -8
  %word_at = inttoptr i64 %start to ptr
  %word = load i64, ptr %word_at
  %blind = icmp eq i64 %word, $FILLER
  br i1 %blind, label %report, label %classify
report:
  call void @report_unwritten(i64 %address, i64 %size, i64 %use)
  br label %classify
classify:
  ; A block of the heap has one owner at a time.
  %heap = get %launch, Launch.heap
  %heap_size = get %launch, Launch.heap_size
  %offset = sub i64 %address, %heap
  %private = icmp ult i64 %offset, %heap_size
  %wanted = call i1 @wants(i64 $GLOBAL_RACES)
  %watched = icmp ugt i1 %wanted, %private
  br i1 %watched, label %compare, label %done
compare:
  %changes = call i1 @changes(ptr %pointer, i64 %size, i64 %use, ptr %new)
  %swaps = call i1 @has(i64 %use, i64 $SWAPS)
  %idle = icmp ugt i1 %swaps, %changes
  br i1 %idle, label %done, label %check
check:
  call void @check_cell(ptr %launch, i64 %address, i64 %size, i64 %use, i1 %changes)
  br label %done
done:
  ret void
}

; The bytes that a compare-and-swap leaves at %pointer.
define internal ptr @outcome(ptr %pointer, i64 %size, i64 %use, ptr %new) alwaysinline {
entry:
  %swaps = call i1 @has(i64 %use, i64 $SWAPS)
  %known = icmp ne ptr %new, null
  %conditional = and i1 %swaps, %known
  br i1 %conditional, label %compare, label %plain
plain:
  ret ptr %new
compare:
  %difference = call i32 @memcmp(ptr %pointer, ptr @ferrule.expected, i64 %size)
  %succeeds = icmp eq i32 %difference, 0
  %left = select i1 %succeeds, ptr %new, ptr %pointer
  ret ptr %left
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
  %shared_new = call ptr @outcome(ptr %pointer, i64 %size, i64 %use, ptr %new)
  call void @check_shared(ptr %pointer, i64 %offset, i64 %size, i64 %use, ptr %shared_new)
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
  call void @check_range(ptr %launch, i64 %address, i64 %size, i64 %use)
  %global_new = call ptr @outcome(ptr %pointer, i64 %size, i64 %use, ptr %new)
  call void @check_global(ptr %launch, ptr %pointer, i64 %size, i64 %use, ptr %global_new)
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
