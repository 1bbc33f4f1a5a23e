; t2 = in0 + in1
; out0 = t2 * (minimum(maximum(t2 + 3, 0), 6) * 0.16666667)
;
; map, 1x8 lanes along axis 1

define void @bias_hardswish_kernel(ptr %slots, i64 %first_block, i64 %last_block) "probe-stack"="inline-asm" nounwind {
entry:
  %in0.1 = load ptr, ptr %slots, align 1
  %in0_stride0.2 = getelementptr i64, ptr %slots, i64 1
  %in0_stride0.3 = load i64, ptr %in0_stride0.2, align 1
  %in1.4 = getelementptr i64, ptr %slots, i64 2
  %in1.5 = load ptr, ptr %in1.4, align 1
  %out0.6 = getelementptr i64, ptr %slots, i64 3
  %out0.7 = load ptr, ptr %out0.6, align 1
  %out0_stride0.8 = getelementptr i64, ptr %slots, i64 4
  %out0_stride0.9 = load i64, ptr %out0_stride0.8, align 1
  %runs_ahead.10 = getelementptr i64, ptr %slots, i64 5
  %runs_ahead.11 = load i64, ptr %runs_ahead.10, align 1
  %points_ahead.12 = getelementptr i64, ptr %slots, i64 6
  %points_ahead.13 = load i64, ptr %points_ahead.12, align 1
  %extent0.14 = getelementptr i64, ptr %slots, i64 7
  %extent0.15 = load i64, ptr %extent0.14, align 1
  %extent1.16 = getelementptr i64, ptr %slots, i64 8
  %extent1.17 = load i64, ptr %extent1.16, align 1
  %block1.19 = getelementptr i64, ptr %slots, i64 9
  %block1.20 = load i64, ptr %block1.19, align 1
  %blocks1.21 = getelementptr i64, ptr %slots, i64 10
  %blocks1.22 = load i64, ptr %blocks1.21, align 1
  %block0.28 = getelementptr i64, ptr %slots, i64 11
  %block0.29 = load i64, ptr %block0.28, align 1
  br label %block.18.test
block.18.test:
  %block.18 = phi i64 [%first_block, %entry], [%block.18.next, %block.18.step]
  %block.18.more = icmp slt i64 %block.18, %last_block
  br i1 %block.18.more, label %block.18.body, label %block.18.done
block.18.body:
  %range1.23 = urem i64 %block.18, %blocks1.22
  %range1.24 = udiv i64 %block.18, %blocks1.22
  %range1.25 = mul i64 %range1.23, %block1.20
  %range1.26 = add i64 %range1.25, %block1.20
  %range1.27 = call i64 @llvm.smin(i64 %range1.26, i64 %extent1.17)
  %range0.30 = mul i64 %range1.24, %block0.29
  %range0.31 = add i64 %range0.30, %block0.29
  %range0.32 = call i64 @llvm.smin(i64 %range0.31, i64 %extent0.15)
  br label %i0.33.test
i0.33.test:
  %i0.33 = phi i64 [%range0.30, %block.18.body], [%i0.33.next, %i0.33.step]
  %i0.33.more = icmp slt i64 %i0.33, %range0.32
  br i1 %i0.33.more, label %i0.33.body, label %i0.33.done
i0.33.body:
  %in0.34 = mul i64 %i0.33, %in0_stride0.3
  %in0.35 = add i64 %in0.34, %range1.25
  %in0.36 = getelementptr float, ptr %in0.1, i64 %in0.35
  %in1.37 = getelementptr float, ptr %in1.5, i64 %range1.25
  %out0.38 = mul i64 %i0.33, %out0_stride0.9
  %out0.39 = add i64 %out0.38, %range1.25
  %out0.40 = getelementptr float, ptr %out0.7, i64 %out0.39
  %run.41 = sub i64 %range1.27, %range1.25
  %ahead.42 = mul i64 %runs_ahead.11, %in0_stride0.3
  %ahead.43 = add i64 %points_ahead.13, %ahead.42
  %ahead.44 = getelementptr float, ptr %in0.36, i64 %ahead.43
  %ahead.45 = mul i64 %runs_ahead.11, %out0_stride0.9
  %ahead.46 = add i64 %points_ahead.13, %ahead.45
  %ahead.47 = getelementptr float, ptr %out0.40, i64 %ahead.46
  %whole.48 = and i64 %run.41, -8
  br label %vector.49.test
vector.49.test:
  %vector.49 = phi i64 [0, %i0.33.body], [%vector.49.next, %vector.49.step]
  %vector.49.more = icmp slt i64 %vector.49, %whole.48
  br i1 %vector.49.more, label %vector.49.body, label %vector.49.done
vector.49.body:
  %ahead.50 = getelementptr float, ptr %ahead.44, i64 %vector.49
  call void @llvm.prefetch(ptr %ahead.50, i32 0, i32 3, i32 1)
  %ahead.51 = getelementptr float, ptr %ahead.47, i64 %vector.49
  call void @llvm.prefetch(ptr %ahead.51, i32 0, i32 3, i32 1)
  %in0.52 = getelementptr float, ptr %in0.36, i64 %vector.49
  %in0.53 = load <8 x float>, ptr %in0.52, align 1
  %in1.54 = getelementptr float, ptr %in1.37, i64 %vector.49
  %in1.55 = load <8 x float>, ptr %in1.54, align 1
  %add.56 = fadd <8 x float> %in0.53, %in1.55
  %add.57 = fadd <8 x float> %add.56, splat (float 0x4008000000000000)
  %maximum.58 = fcmp olt <8 x float> %add.57, splat (float 0x0000000000000000)
  %maximum.59 = select <8 x i1> %maximum.58, <8 x float> splat (float 0x0000000000000000), <8 x float> %add.57
  %minimum.60 = fcmp olt <8 x float> splat (float 0x4018000000000000), %maximum.59
  %minimum.61 = select <8 x i1> %minimum.60, <8 x float> splat (float 0x4018000000000000), <8 x float> %maximum.59
  %mul.62 = fmul <8 x float> %minimum.61, splat (float 0x3FC5555560000000)
  %mul.63 = fmul <8 x float> %add.56, %mul.62
  %out0.64 = getelementptr float, ptr %out0.40, i64 %vector.49
  store <8 x float> %mul.63, ptr %out0.64, align 1
  br label %vector.49.step
vector.49.step:
  %vector.49.next = add i64 %vector.49, 8
  br label %vector.49.test
vector.49.done:
  br label %tail.65.test
tail.65.test:
  %tail.65 = phi i64 [%whole.48, %vector.49.done], [%tail.65.next, %tail.65.step]
  %tail.65.more = icmp slt i64 %tail.65, %run.41
  br i1 %tail.65.more, label %tail.65.body, label %tail.65.done
tail.65.body:
  %mask.66 = sub i64 %run.41, %tail.65
  %mask.67 = call i64 @llvm.smin(i64 %mask.66, i64 8)
  %mask.68 = trunc i64 %mask.67 to i32
  %mask.69 = insertelement <8 x i32> poison, i32 %mask.68, i64 0
  %mask.70 = shufflevector <8 x i32> %mask.69, <8 x i32> poison, <8 x i32> zeroinitializer
  %mask.71 = icmp slt <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, %mask.70
  %in0.72 = getelementptr float, ptr %in0.36, i64 %tail.65
  %in0.73 = call <8 x float> @llvm.masked.load(ptr %in0.72, i32 1, <8 x i1> %mask.71, <8 x float> zeroinitializer)
  %in1.74 = getelementptr float, ptr %in1.37, i64 %tail.65
  %in1.75 = call <8 x float> @llvm.masked.load(ptr %in1.74, i32 1, <8 x i1> %mask.71, <8 x float> zeroinitializer)
  %add.76 = fadd <8 x float> %in0.73, %in1.75
  %add.77 = fadd <8 x float> %add.76, splat (float 0x4008000000000000)
  %maximum.78 = fcmp olt <8 x float> %add.77, splat (float 0x0000000000000000)
  %maximum.79 = select <8 x i1> %maximum.78, <8 x float> splat (float 0x0000000000000000), <8 x float> %add.77
  %minimum.80 = fcmp olt <8 x float> splat (float 0x4018000000000000), %maximum.79
  %minimum.81 = select <8 x i1> %minimum.80, <8 x float> splat (float 0x4018000000000000), <8 x float> %maximum.79
  %mul.82 = fmul <8 x float> %minimum.81, splat (float 0x3FC5555560000000)
  %mul.83 = fmul <8 x float> %add.76, %mul.82
  %out0.84 = getelementptr float, ptr %out0.40, i64 %tail.65
  call void @llvm.masked.store(<8 x float> %mul.83, ptr %out0.84, i32 1, <8 x i1> %mask.71)
  br label %tail.65.step
tail.65.step:
  %tail.65.next = add i64 %tail.65, 8
  br label %tail.65.test
tail.65.done:
  br label %i0.33.step
i0.33.step:
  %i0.33.next = add i64 %i0.33, 1
  br label %i0.33.test
i0.33.done:
  br label %block.18.step
block.18.step:
  %block.18.next = add i64 %block.18, 1
  br label %block.18.test
block.18.done:
  ret void
}
