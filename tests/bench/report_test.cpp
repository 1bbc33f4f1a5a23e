#include "bench/report.h"

#include "support/backends.h"

namespace fusewright::test {
namespace {

using bench::Format;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

bench::Comparison comparison(double fused_time = 20) {
  return {.device = cuda(),
          .bytes = 40'000'000,
          .eager = {.time = 80, .p20 = 79, .p80 = 82, .host_time = 9, .kernels = 4, .compile_ms = 200},
          .fused = {fused_time, 19.5, 21, 3.25, 1, 55, 1},
          .floor = bench::Result{.time = 16, .p20 = 15, .p80 = 17, .host_time = 3, .kernels = 1}};
}

bench::Row row(decltype(bench::Row::outcome) outcome, const std::string& op = "add") {
  return {"micro", op, "64", cuda(), std::move(outcome)};
}

std::string report(bench::ReportOptions options, const std::vector<bench::Row>& rows) {
  bench::Report writer(options);
  std::string text = writer.begin();
  for (const bench::Row& next : rows) text += writer.add(next);
  return text + writer.end();
}

TEST(Report, CsvHasARowForEachContestant) {
  EXPECT_EQ(report({Format::csv}, {row(comparison())}),
            "fuser,device,operator,shape,time,p20,p80,gb_per_s,kernels,compile_ms,error,suite\n"
            "eager,cuda,add,64,80,79,82,500,4,200,,micro\n"
            "fused,cuda,add,64,20,19.5,21,2000,1,55,,micro\n"
            "floor,cuda,add,64,16,15,17,2500,1,,,micro\n");
}

TEST(Report, CsvQuotesCommasQuotesAndNewlines) {
  EXPECT_THAT(report({Format::csv}, {row(bench::Failed{"f32[4,3] is \"off\"\nagain"}, "a,b")}),
              HasSubstr("fused,cuda,\"a,b\",64,,,,,,,\"failed: f32[4,3] is \"\"off\"\"\nagain\",micro\n"));
}

TEST(Report, JsonEscapesTextAndLeavesAbsentFiguresNull) {
  EXPECT_THAT(report({Format::json}, {row(comparison()), row(bench::Skipped{"a\\b \"c\"\n"})}),
              AllOf(testing::StartsWith("[\n  {"), testing::EndsWith("}\n]\n"), Not(HasSubstr("}\n  {")),
                    HasSubstr(R"("time": 20, "p20": 19.5, "p80": 21, "host_time": 3.25)"),
                    HasSubstr(R"("time": null)"), HasSubstr(R"("error": "skipped: a\\b \"c\"\u000a")")));
}

TEST(Report, TheTableShowsRatiosAndKernelCounts) {
  EXPECT_THAT(report({}, {row(comparison())}),
              AllOf(ContainsRegex("micro/add/64 cuda +80.0 +20.0 +16.0 +4.00× +2000 +1.25× +4 → 1\n"),
                    Not(HasSubstr("host"))));
}

TEST(Report, TheVerboseTableAddsHostAndCompileTimes) {
  EXPECT_THAT(
      report({.verbose = true}, {row(comparison())}),
      HasSubstr("(19.5 to 21.0), 2000 GB/s, host 3.25 µs, 1 kernel, first call 55.0 ms with 1 compiled"));
}

TEST(Report, TheSummaryGivesGeometricMeansTheWorstCaseAndCounts) {
  EXPECT_THAT(
      report({}, {row(comparison(16)), row(comparison(64), "slow"), row(bench::Skipped{"too big"}),
                  row(bench::Failed{"wrong"})}),
      AllOf(HasSubstr("2.50× as fast as eager, 2.00× the floor (at worst 4.00×, slow/64), median 2.50×"),
            HasSubstr("skipped: too big"), HasSubstr("FAILED: wrong"),
            HasSubstr("2 checked, 1 skipped, 1 failed")));
}

TEST(Report, ArithmeticIsNamedOnlyWhereItIsTheGreaterLimit) {
  bench::Comparison light = comparison(32), heavy = comparison(32);
  light.arithmetic_time = 8;
  heavy.arithmetic_time = 25;
  EXPECT_THAT(report({}, {row(light)}) + to_string(light), Not(HasSubstr("arithmetic")));
  EXPECT_THAT(report({}, {row(light), row(heavy)}),
              AllOf(HasSubstr("4 → 1  bound by arithmetic: 1.28× its 25.0 µs\n"),
                    HasSubstr("; 1.60× the greater limit, which is arithmetic in 1 of 2\n")));
  EXPECT_THAT(to_string(heavy), HasSubstr("takes 1.28× the 25.0 µs"));
  EXPECT_THAT(report({Format::json}, {row(heavy)}), HasSubstr(R"("arithmetic_time": 25,)"));
  EXPECT_EQ(report({Format::csv}, {row(heavy)}), report({Format::csv}, {row(light)}));
}

TEST(Report, EmulatedTimesAreNeverShown) {
  bench::Comparison emulated = comparison(12345);
  emulated.timed = false;
  for (const std::string& text :
       {report({Format::table, true}, {row(emulated)}), to_string(emulated),
        report({Format::csv}, {row(emulated)}), report({Format::json}, {row(emulated)})}) {
    EXPECT_THAT(text, AllOf(HasSubstr("emulator"), Not(HasSubstr("12345")), Not(HasSubstr("×"))));
  }
}

}  // namespace
}  // namespace fusewright::test
