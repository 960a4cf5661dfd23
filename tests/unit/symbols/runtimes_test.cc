#include <gtest/gtest.h>

#include "lib/runtimes/jit/code_log.h"
#include "lib/runtimes/jit/engines.h"
#include "lib/runtimes/python/line_table.h"

namespace itrace::decode {
namespace {

std::string_view name_at(const CodeLog& log, std::uint64_t address,
                         std::uint64_t time = UINT64_MAX) {
  const auto index = log.find(address, time);
  return index ? log.entries()[*index].name : "none";
}

class Dump {
 public:
  Dump() { words({0x1'4a695444, 0x3e'00000028, 0, 0, 0}); }

  void load(std::uint64_t time, std::uint64_t address, const std::string& name) {
    add(0, time, {0, address, address, 16, 0}, name + '\0' + std::string(16, 'x'));
  }
  void move(std::uint64_t time, std::uint64_t from, std::uint64_t to) {
    add(1, time, {0, to, from, to, 16, 0}, "");
  }
  void line(std::uint64_t code, std::uint64_t offset, std::uint64_t number,
            const std::string& file) {
    add(2, 0, {code, 1, code + offset, number}, file + '\0');
  }

  std::string bytes;

 private:
  void words(std::initializer_list<std::uint64_t> values) {
    for (const std::uint64_t value : values) bytes += text_of(object_bytes(value));
  }
  void add(std::uint64_t kind, std::uint64_t time, std::initializer_list<std::uint64_t> body,
           const std::string& text) {
    words({(16 + 8 * body.size() + text.size()) << 32 | kind, time});
    words(body);
    bytes += text;
  }
};

TEST(JitMap, LaterEntriesReplaceThoseTheyOverlap) {
  CodeLog log;
  log.read_map(
      "1000 100 old\n2000 10 LazyCompile:*f a.js:1\nnonsense\n0x1080 0x20 new\nffffffffffffffff 10 "
      "wraps\n");
  EXPECT_EQ(name_at(log, 0x1000), "none");
  EXPECT_EQ(name_at(log, 0x109f), "new");
  EXPECT_EQ(name_at(log, 0x2000), "LazyCompile:*f a.js:1");
  EXPECT_EQ(name_at(log, 0x2010), "none");
}

TEST(JitDump, AnAddressHasTheNameOfItsTime) {
  Dump dump;
  dump.load(100, 0x1000, "first");
  dump.move(200, 0x1000, 0x2000);
  dump.load(300, 0x1008, "second");
  dump.load(400, 0x2000, "third");
  dump.bytes.resize(dump.bytes.size() - 5);
  CodeLog log;
  log.read_dump(bytes_of(dump.bytes));
  EXPECT_EQ(name_at(log, 0x1008, 50), "none");
  EXPECT_EQ(name_at(log, 0x1008, 150), "first");
  EXPECT_EQ(name_at(log, 0x1008, 250), "none");
  EXPECT_EQ(name_at(log, 0x1008, 350), "second");
  EXPECT_EQ(name_at(log, 0x2008, 350), "first");
  EXPECT_EQ(name_at(log, 0x2008, 450), "third");
}

TEST(JitDump, LinesMoveWithTheirCodeAndGarbageGivesNone) {
  Dump dump;
  dump.line(0x1000, 4, 12, "a.js");
  dump.load(100, 0x1000, "good");
  dump.move(200, 0x1000, 0x2000);
  dump.line(0x3000, 4, 12, "\xb2\xae");
  dump.load(300, 0x3000, "freed");
  CodeLog log;
  log.read_dump(bytes_of(dump.bytes));
  ASSERT_EQ(log.entries().size(), 3);
  EXPECT_EQ(log.line_at(log.entries()[1], 3).number, 0);
  EXPECT_EQ(log.line_at(log.entries()[1], 4).number, 12);
  EXPECT_EQ(log.line_at(log.entries()[2], 4).number, 0);
}

TEST(JitEngines, NamesAreAsTheirLanguagesSpellThem) {
  const auto parse = [](const char* file, const char* name) {
    return engine_with_file(file, true)->parse(name).function;
  };
  EXPECT_EQ(parse("libjvm.so", "long shop.Cart.total(int)"), "shop.Cart.total");
  EXPECT_EQ(parse("node", "JS:*get total /srv/my cart.js:12:3"), "get total");
  EXPECT_EQ(parse("libcoreclr.so", "instance int32 [shop] Shop.Cart::Total(int32)[Tier1]"),
            "Shop.Cart::Total");
  EXPECT_EQ(engine_with_file("node_exporter", true), nullptr);
}

// The tables are what each version makes of "def f():\n  a()\n\n  b()" at line 1.
TEST(PythonLines, EachVersionHasItsOwnTable) {
  using namespace std::string_view_literals;
  EXPECT_EQ(python_line(309, bytes_of("\x00\x01\x06\x02"sv), 1, 2), 2);
  EXPECT_EQ(python_line(309, bytes_of("\x00\x01\x06\x02"sv), 1, 8), 4);
  EXPECT_EQ(python_line(310, bytes_of("\x06\x01\x0a\x02"sv), 1, 1), 2);
  EXPECT_EQ(python_line(310, bytes_of("\x06\x01\x0a\x02"sv), 1, 4), 4);
  constexpr auto kTable =
      "\x80\x00\xdd\x02\x03\x81\x23\x84\x23\x80\x23\xe5\x02\x03\x81\x23\x84\x23\x80\x23\x80\x23\x80\x23"sv;
  EXPECT_EQ(python_line(311, bytes_of(kTable), 1, 18), 2);
  EXPECT_EQ(python_line(311, bytes_of(kTable), 1, 46), 4);
  EXPECT_EQ(python_line(311, bytes_of(kTable.substr(0, 5)), 1, 46), 0);
}

}  // namespace
}  // namespace itrace::decode
