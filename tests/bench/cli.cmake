# The program, as its users meet it: exit status, standard output and standard error.

if(NOT FUSEWRIGHT_PROGRAM)
  set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/suites_test.cpp PROPERTIES HEADER_FILE_ONLY ON)
  return()
endif()
target_link_libraries(fusewright_tests PRIVATE fusewright_cases)

function(expect_program name arguments status out err)
  add_test(NAME Program.${name}
    COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:fusewright_program> "-DARGUMENTS=${arguments}"
            -DSTATUS=${status} "-DOUT=${out}" "-DERR=${err}" -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/scripts/expect.cmake)
  # As on a machine without a GPU, whatever this one has.
  set_tests_properties(Program.${name} PROPERTIES ENVIRONMENT FUSEWRIGHT_LIBCUDA=/absent/libcuda.so)
endfunction()

function(expect_refusal name arguments status cause)
  expect_program(${name} "${arguments}" ${status} "^$" "${cause}")
endfunction()

expect_program(ListsANameALine "bench --list -k micro/sum -k micro/view -x view -s 5 -s 7 --transpose" 0
               "^micro/sum/5_transpose\nmicro/sum/7_transpose\n$" "^$")
expect_program(TakesEachSizeOnceInRisingOrder "bench --list -k micro/sum -s 7 -s 5 -s 7" 0
               "^micro/sum/5\nmicro/sum/7\n$" "^$")
expect_program(QuickCoversEverySuite "bench --list --quick" 0 "pointwise/.*micro/.*norm/.*models/" "^$")
expect_program(DumpsForAnAbsentGpuWithoutAllocating "dump micro/add/1000000_transpose --target sm_90" 0
               "__global__" "^$")
expect_program(TakesOneCaseOfEachOperatorOnYourShape "bench --list -k models/layer_norm --shape 8x100x96 --dtype f16" 0
               "^models/layer_norm_bwd/8x100x96_f16\nmodels/layer_norm/8x100x96_f16\n$" "^$")
expect_program(DumpsYourShapeAndLayout
               "dump models/group_norm_silu_channels_last --shape 2x64x3x5 --dtype f32 --layout transposed --target sm_90" 0
               "f32.2,64,3,5. = tensor argument 0.*f32.64. = tensor argument 1" "^$")
expect_program(GivesEveryInputYourCountOfTokens "dump serving/merge_attention --shape 5x3x64 --target sm_90" 0
               "f32.5,3. = tensor argument 1" "^$")
expect_program(DumpsTheEagerPlan "dump micro/scale/8 --eager --target sm_90" 0 "^scale for sm_90: 3 kernels" "^$")
expect_program(InfoSaysWhyThereIsNoGpu "info" 0 "/absent/libcuda.so" "^$")

expect_refusal(RefusesNoCommand "" 2 "bench")
expect_refusal(RefusesAnUnknownCommand "frobnicate" 2 "frobnicate")
expect_refusal(RefusesAnUnknownFlag "bench --fast" 2 "--fast")
expect_refusal(RefusesAnUnknownDevice "bench -d tpu" 2 "tpu")
expect_refusal(RefusesAnUnknownFormat "bench --format xml" 2 "xml")
expect_refusal(RefusesZeroRepeats "bench -n 0" 2 "--repeat")
expect_refusal(RefusesASizeThatIsNoNumber "bench -s big" 2 "--size")
expect_refusal(RefusesZeroThreads "bench -t 0" 2 "--threads")
expect_refusal(RefusesABadRegex "bench -k (" 2 "not a regular expression")
string(REPEAT "(" 30000 deep)
expect_refusal(RefusesARegexThatIsTooDeep "bench --list -x ${deep}" 2 "limit of 100 nested groups")
expect_refusal(RefusesARegexThatRepeatsTooMuch "bench --list -k ((a{999}){999}){999}" 2 "repeats written out")
add_test(NAME Program.FailsWhenItsOutputIsLost
         COMMAND sh -c [[for command in info --version "dump micro/add/4 --target sm_90"; do
                           "$0" $command >/dev/full; test $? = 1 || exit 1; done]] $<TARGET_FILE:fusewright_program>)
expect_refusal(RefusesAFilterThatMatchesNothing "bench -k nothing" 1 "no case matches")
expect_refusal(RefusesCudaWithoutAGpu "bench -d cuda" 1 "-d cuda.*/absent/libcuda.so")
expect_refusal(RefusesAnUnknownCase "dump micro/nothing/64" 1 "unknown case 'micro/nothing/64'")
expect_refusal(RefusesAnUnknownType "dump micro/add --dtype f33" 2 "f33")
expect_refusal(RefusesAMalformedShape "bench -k micro/add --shape 8x" 2 "not '8x'")
expect_refusal(RefusesAShapeOfTheWrongRank "dump models/rotary --shape 8x8" 2 "models/rotary: .*rank 4, not 2")
expect_refusal(RefusesAFolderThatCannotBeWritten "export micro/add --target sm_90 -o /dev/null/kernels" 1
               "export: cannot write to '/dev/null/kernels'")
expect_refusal(RefusesAnUnknownTarget "dump micro/add/64 --target z80" 1 "z80")

if(FUSEWRIGHT_LLVM)
  expect_program(PrintsATableAndASummary "bench -k micro/scale -s 32 -n 2 -t 2 -v" 0
                 "^case .*micro/scale/32 +cpu .*3 → 1.*first call.*1 checked, 0 skipped, 0 failed\n$" "^$")
  expect_program(PrintsOnlyCsvOnStandardOutput "bench -k micro/add/ -s 32 -n 2 --format csv" 0
                 "^fuser,[^\n]*\neager,[^\n]*\nfused,[^\n]*\nfloor,[^\n]*,micro\n$" "1 checked")
  expect_program(ChecksABackwardOnYourShape "bench -k models/(cross_entropy|swiglu)_bwd --shape 6x40 -n 1" 0
                 "2 checked, 0 skipped, 0 failed" "^$")
  expect_program(PrintsJson "bench -k micro/view -s 32 -n 2 --format json" 0
                 "\"fuser\": \"fused\".*\"kernels\": 0" "1 checked")
  add_test(NAME Program.CompilesNothingTheSecondTimeUnlessItTimesThat
    COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:fusewright_program> -DFOLDER=${CMAKE_CURRENT_BINARY_DIR}/cache
            -P ${CMAKE_CURRENT_LIST_DIR}/scripts/cache.cmake)
  set_tests_properties(Program.CompilesNothingTheSecondTimeUnlessItTimesThat PROPERTIES
                       ENVIRONMENT FUSEWRIGHT_LIBCUDA=/absent/libcuda.so)
  expect_program(SkipsACaseThatIsTooBig "bench -k micro/add/ -s 1000000" 0 "skipped: needs .*1 skipped" "^$")
endif()
