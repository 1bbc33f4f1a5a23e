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
  %extent0.10 = getelementptr i64, ptr %slots, i64 5
  %extent0.11 = load i64, ptr %extent0.10, align 1
  %extent1.12 = getelementptr i64, ptr %slots, i64 6
  %extent1.13 = load i64, ptr %extent1.12, align 1
  %block1.15 = getelementptr i64, ptr %slots, i64 7
  %block1.16 = load i64, ptr %block1.15, align 1
  %blocks1.17 = getelementptr i64, ptr %slots, i64 8
  %blocks1.18 = load i64, ptr %blocks1.17, align 1
  %block0.24 = getelementptr i64, ptr %slots, i64 9
  %block0.25 = load i64, ptr %block0.24, align 1
  br label %block.14.test
block.14.test:
  %block.14 = phi i64 [%first_block, %entry], [%block.14.next, %block.14.step]
  %block.14.more = icmp slt i64 %block.14, %last_block
  br i1 %block.14.more, label %block.14.body, label %block.14.done
block.14.body:
  %range1.19 = urem i64 %block.14, %blocks1.18
  %range1.20 = udiv i64 %block.14, %blocks1.18
  %range1.21 = mul i64 %range1.19, %block1.16
  %range1.22 = add i64 %range1.21, %block1.16
  %range1.23 = call i64 @llvm.smin(i64 %range1.22, i64 %extent1.13)
  %range0.26 = mul i64 %range1.20, %block0.25
  %range0.27 = add i64 %range0.26, %block0.25
  %range0.28 = call i64 @llvm.smin(i64 %range0.27, i64 %extent0.11)
  br label %i0.29.test
i0.29.test:
  %i0.29 = phi i64 [%range0.26, %block.14.body], [%i0.29.next, %i0.29.step]
  %i0.29.more = icmp slt i64 %i0.29, %range0.28
  br i1 %i0.29.more, label %i0.29.body, label %i0.29.done
i0.29.body:
  %run.30 = sub i64 %range1.23, %range1.21
  %in0.31 = mul i64 %i0.29, %in0_stride0.3
  %in0.32 = add i64 %in0.31, %range1.21
  %in0.33 = getelementptr float, ptr %in0.1, i64 %in0.32
  %in1.34 = getelementptr float, ptr %in1.5, i64 %range1.21
  %out0.35 = mul i64 %i0.29, %out0_stride0.9
  %out0.36 = add i64 %out0.35, %range1.21
  %out0.37 = getelementptr float, ptr %out0.7, i64 %out0.36
  %whole.38 = and i64 %run.30, -8
  br label %vector.39.test
vector.39.test:
  %vector.39 = phi i64 [0, %i0.29.body], [%vector.39.next, %vector.39.step]
  %vector.39.more = icmp slt i64 %vector.39, %whole.38
  br i1 %vector.39.more, label %vector.39.body, label %vector.39.done
vector.39.body:
  %in0.40 = getelementptr float, ptr %in0.33, i64 %vector.39
  %in0.41 = load <8 x float>, ptr %in0.40, align 1
  %in1.42 = getelementptr float, ptr %in1.34, i64 %vector.39
  %in1.43 = load <8 x float>, ptr %in1.42, align 1
  %add.44 = fadd <8 x float> %in0.41, %in1.43
  %add.45 = fadd <8 x float> %add.44, splat (float 0x4008000000000000)
  %maximum.46 = fcmp olt <8 x float> %add.45, splat (float 0x0000000000000000)
  %maximum.47 = select <8 x i1> %maximum.46, <8 x float> splat (float 0x0000000000000000), <8 x float> %add.45
  %maximum.48 = fcmp uno float 0x0000000000000000, 0x0000000000000000
  %maximum.49 = insertelement <8 x i1> poison, i1 %maximum.48, i64 0
  %maximum.50 = shufflevector <8 x i1> %maximum.49, <8 x i1> poison, <8 x i32> zeroinitializer
  %maximum.51 = select <8 x i1> %maximum.50, <8 x float> splat (float 0x0000000000000000), <8 x float> %maximum.47
  %minimum.52 = fcmp olt <8 x float> splat (float 0x4018000000000000), %maximum.51
  %minimum.53 = select <8 x i1> %minimum.52, <8 x float> splat (float 0x4018000000000000), <8 x float> %maximum.51
  %minimum.54 = fcmp uno float 0x4018000000000000, 0x0000000000000000
  %minimum.55 = insertelement <8 x i1> poison, i1 %minimum.54, i64 0
  %minimum.56 = shufflevector <8 x i1> %minimum.55, <8 x i1> poison, <8 x i32> zeroinitializer
  %minimum.57 = select <8 x i1> %minimum.56, <8 x float> splat (float 0x4018000000000000), <8 x float> %minimum.53
  %mul.58 = fmul <8 x float> %minimum.57, splat (float 0x3FC5555560000000)
  %mul.59 = fmul <8 x float> %add.44, %mul.58
  %out0.60 = getelementptr float, ptr %out0.37, i64 %vector.39
  store <8 x float> %mul.59, ptr %out0.60, align 1
  br label %vector.39.step
vector.39.step:
  %vector.39.next = add i64 %vector.39, 8
  br label %vector.39.test
vector.39.done:
  br label %tail.61.test
tail.61.test:
  %tail.61 = phi i64 [%whole.38, %vector.39.done], [%tail.61.next, %tail.61.step]
  %tail.61.more = icmp slt i64 %tail.61, %run.30
  br i1 %tail.61.more, label %tail.61.body, label %tail.61.done
tail.61.body:
  %mask.62 = sub i64 %run.30, %tail.61
  %mask.63 = trunc i64 %mask.62 to i32
  %mask.64 = insertelement <8 x i32> poison, i32 %mask.63, i64 0
  %mask.65 = shufflevector <8 x i32> %mask.64, <8 x i32> poison, <8 x i32> zeroinitializer
  %mask.66 = icmp slt <8 x i32> <i32 0, i32 1, i32 2, i32 3, i32 4, i32 5, i32 6, i32 7>, %mask.65
  %in0.67 = getelementptr float, ptr %in0.33, i64 %tail.61
  %in0.68 = call <8 x float> @llvm.masked.load(ptr %in0.67, i32 1, <8 x i1> %mask.66, <8 x float> zeroinitializer)
  %in1.69 = getelementptr float, ptr %in1.34, i64 %tail.61
  %in1.70 = call <8 x float> @llvm.masked.load(ptr %in1.69, i32 1, <8 x i1> %mask.66, <8 x float> zeroinitializer)
  %add.71 = fadd <8 x float> %in0.68, %in1.70
  %add.72 = fadd <8 x float> %add.71, splat (float 0x4008000000000000)
  %maximum.73 = fcmp olt <8 x float> %add.72, splat (float 0x0000000000000000)
  %maximum.74 = select <8 x i1> %maximum.73, <8 x float> splat (float 0x0000000000000000), <8 x float> %add.72
  %maximum.75 = fcmp uno float 0x0000000000000000, 0x0000000000000000
  %maximum.76 = insertelement <8 x i1> poison, i1 %maximum.75, i64 0
  %maximum.77 = shufflevector <8 x i1> %maximum.76, <8 x i1> poison, <8 x i32> zeroinitializer
  %maximum.78 = select <8 x i1> %maximum.77, <8 x float> splat (float 0x0000000000000000), <8 x float> %maximum.74
  %minimum.79 = fcmp olt <8 x float> splat (float 0x4018000000000000), %maximum.78
  %minimum.80 = select <8 x i1> %minimum.79, <8 x float> splat (float 0x4018000000000000), <8 x float> %maximum.78
  %minimum.81 = fcmp uno float 0x4018000000000000, 0x0000000000000000
  %minimum.82 = insertelement <8 x i1> poison, i1 %minimum.81, i64 0
  %minimum.83 = shufflevector <8 x i1> %minimum.82, <8 x i1> poison, <8 x i32> zeroinitializer
  %minimum.84 = select <8 x i1> %minimum.83, <8 x float> splat (float 0x4018000000000000), <8 x float> %minimum.80
  %mul.85 = fmul <8 x float> %minimum.84, splat (float 0x3FC5555560000000)
  %mul.86 = fmul <8 x float> %add.71, %mul.85
  %out0.87 = getelementptr float, ptr %out0.37, i64 %tail.61
  call void @llvm.masked.store(<8 x float> %mul.86, ptr %out0.87, i32 1, <8 x i1> %mask.66)
  br label %tail.61.step
tail.61.step:
  %tail.61.next = add i64 %tail.61, 8
  br label %tail.61.test
tail.61.done:
  br label %i0.29.step
i0.29.step:
  %i0.29.next = add i64 %i0.29, 1
  br label %i0.29.test
i0.29.done:
  br label %block.14.step
block.14.step:
  %block.14.next = add i64 %block.14, 1
  br label %block.14.test
block.14.done:
  ret void
}
