#include <dlfcn.h>
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <random>
#include <set>

#include "lib/base/fd.h"
#include "lib/base/units.h"
#include "lib/symbols/demangle.h"
#include "lib/symbols/find_function.h"
#include "lib/symbols/symbol_file.h"

namespace shop {
struct Cart {
  [[gnu::used]] int add(int count) const { return total + count; }
  [[gnu::used]] int add(const char* item) const { return total + *item; }
  [[gnu::used]] std::string label() const { return std::to_string(total); }
  int total = 0;
};
template <typename T>
T discount(T price) {
  return price / 2;
}
template int discount(int);
template long discount(long);
}  // namespace shop

namespace itrace::decode {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

constexpr const char* kSelf = "/proc/self/exe";

class TextFile {
 public:
  explicit TextFile(std::string_view text) : fd_(::memfd_create("text", MFD_CLOEXEC)) {
    EXPECT_TRUE(write_all(fd_.get(), bytes_of(text)));
  }
  std::string path() const { return "/proc/self/fd/" + std::to_string(fd_.get()); }

 private:
  UniqueFd fd_;
};

std::string name_at(const SymbolFile& file, std::uint64_t position) {
  const Function* function = file.find(position);
  return function != nullptr ? function->name() : "none";
}

std::vector<std::string> signatures(std::string_view name) {
  std::vector<std::string> found;
  for (const auto& entry : find_function(kSelf, name).value_or(std::vector<FunctionEntry>{})) {
    found.push_back(entry.signature);
  }
  return found;
}

TEST(Demangle, LeavesOnlyTheName) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"main", "main"},
      {"memcpy@@GLIBC_2.14", "memcpy"},
      {"parse.isra.0", "parse.isra.0"},
      {"_ZNK4shop4Cart3addEi", "shop::Cart::add"},
      {"_ZN4shop4Cart3addEi.constprop.0.cold", "shop::Cart::add.cold"},
      {"_Znwm@plt", "operator new@plt"},
      {"_ZN4shop8discountIiEET_S1_", "shop::discount<int>"},
      {"_ZN12_GLOBAL__N_13runEPFviE", "(anonymous namespace)::run"},
      {"_ZZNK1A1fEvENKUlT_E_clIiEEDaS0_", "A::f() const::{lambda(auto:1)#1}::operator()<int>"},
      {"_ZltIiEb1AIT_ES2_", "operator< <int>"},
      {"_ZN4core3ptr23drop_in_place$LT$u8$GT$17h0123456789abcdefE", "core::ptr::drop_in_place<u8>"},
      {"_RNvCs1234_7mycrate3foo", "mycrate::foo"},
      {"_Znot mangled", "_Znot mangled"},
  };
  for (const auto& [symbol, name] : cases) EXPECT_EQ(demangled_name(symbol), name);
}

TEST(Demangle, GivesUpOnANameThatDoublesWithEachArgument) {
  std::string symbol = "_Z1f1AIiiE";
  for (const char id : std::string_view{"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"}) {
    symbol += {'S', '_', 'I', 'S', id, '_', 'S', id, '_', 'E'};
    if (id == '0') {
      EXPECT_EQ(demangled_signature(symbol), "f(A<int, int>, A<A<int, int>, A<int, int> >)");
    }
  }
  EXPECT_EQ(demangled_signature(symbol), symbol);
  // The same as the arguments of a template, which are part of the name.
  symbol.insert(4, "I").append("Evv");
  EXPECT_EQ(demangled_name(symbol), symbol);
}

TEST(Demangle, ShortensTemplatesButNotOperators) {
  EXPECT_EQ(without_template_arguments("std::map<int, A<B> >::operator<<", "<>"),
            "std::map<>::operator<<");
  EXPECT_EQ(without_template_arguments("a<b", "<>"), "a<b");
}

TEST(Kallsyms, AFunctionEndsWhereTheNextBegins) {
  const TextFile text{
      "0000000000000000 T hidden\nffffffffc0000000 t probe\t[e1000]\n"
      "ffffffff81000000 T schedule\nffffffff81000100 t idle\n"
      "ffffffff81000110 D jiffies\n"};
  const auto file = SymbolFile::kallsyms(text.path());
  EXPECT_EQ(name_at(*file, 1), "none");
  EXPECT_EQ(name_at(*file, 0xffffffff810000ff), "schedule");
  EXPECT_EQ(name_at(*file, 0xffffffff81000120), "idle");
  EXPECT_EQ(name_at(*file, 0xffffffff90000000), "none");
  EXPECT_EQ(name_at(*file, 0xffffffffc0000008), "probe");
}

TEST(KernelSymbols, ALongListIsReadInPiecesWithoutSeams) {
  constexpr std::uint64_t kText = 0xffffffff81000000;
  std::string lines;
  for (std::uint64_t i = 0; i < 2000; ++i) {
    lines += fmt::format("{0:x} t alias{1}\n{0:x} T code{1}\n{2:x} d data\n", kText + 64 * i, i,
                         kText + 64 * i + 8);
  }
  const TextFile text{lines + "ffffffffc0000000 t probe\t[e1000]\n"};
  const auto file = SymbolFile::kallsyms(text.path());
  for (std::uint64_t at = 0; at < std::uint64_t{64} * 2000; at += 16) {
    ASSERT_EQ(name_at(*file, kText + at), fmt::format("code{}", at / 64));
  }
  EXPECT_EQ(name_at(*file, 0xffffffffc0000008), "probe");
}

TEST(FindFunction, ByNameScopeSignatureOrSymbol) {
  const auto both =
      UnorderedElementsAre("shop::Cart::add(int) const", "shop::Cart::add(char const*) const");
  EXPECT_THAT(signatures("shop::Cart::add"), both);
  EXPECT_THAT(signatures("Cart::add"), both);
  EXPECT_THAT(signatures("shop::Cart::add( int )"), ElementsAre("shop::Cart::add(int) const"));
  EXPECT_THAT(signatures("_ZNK4shop4Cart3addEi"), ElementsAre("shop::Cart::add(int) const"));
  EXPECT_THAT(signatures("shop::Cart::label"), testing::SizeIs(1));
  EXPECT_THAT(signatures("shop::discount"), testing::SizeIs(2));
  EXPECT_THAT(signatures("discount<long>"), ElementsAre("long shop::discount<long>(long)"));
}

TEST(FindFunction, TheOffsetHoldsTheFunctionsCode) {
  const std::uint64_t offset = find_function(kSelf, "shop::discount<int>").value().at(0).offset;
  const std::string image = read_file(kSelf, kGiB).value();
  const auto* code = reinterpret_cast<const char*>(&shop::discount<int>);
  EXPECT_EQ(image.substr(offset, 16), std::string(code, 16));
  EXPECT_EQ(name_at(*SymbolFile::elf(kSelf, kSelf), offset + 1), "shop::discount<int>");
}

TEST(FindFunction, SaysWhatIsWrong) {
  EXPECT_THAT(find_function(kSelf, "shop::discuont").error().remedy, HasSubstr("shop::discount"));
  EXPECT_THAT(find_function("/dev/zero", "main").error().message, HasSubstr("not a regular file"));
  const TextFile script{"#!/bin/sh\n"};
  EXPECT_THAT(find_function(script.path(), "main").error().message, HasSubstr("not an ELF"));
}

TEST(ElfSymbols, NamesPltStubs) {
  const auto file = SymbolFile::elf(kSelf, kSelf);
  struct stat status {};
  ASSERT_EQ(::stat(kSelf, &status), 0);
  std::set<std::string> stubs;
  for (std::uint64_t offset = 0; offset < static_cast<std::uint64_t>(status.st_size); offset += 8) {
    const Function* function = file->find(offset);
    if (function != nullptr && function->kind == Function::Kind::kPltStub) {
      stubs.insert(function->name());
    }
  }
  EXPECT_THAT(stubs, testing::IsSupersetOf({"memfd_create@plt", "dwfl_begin@plt"}));
}

TEST(ElfSymbols, NamesTheImplementationOfAnIfuncWithoutDebugSymbols) {
  const void* code = ::dlsym(::dlopen("libc.so.6", RTLD_LAZY), "strcspn");
  Dl_info libc{};
  ASSERT_NE(::dladdr(code, &libc), 0);
  const auto offset = static_cast<const char*>(code) - static_cast<const char*>(libc.dli_fbase);
  const auto file = SymbolFile::elf(libc.dli_fname, libc.dli_fname, {{"/nonexistent"}, false});
  EXPECT_THAT(name_at(*file, static_cast<std::uint64_t>(offset)), "strcspn");
}

TEST(ElfSymbols, SurvivesDamagedFiles) {
  Dl_info library{};
  ASSERT_NE(::dladdr(::dlsym(RTLD_DEFAULT, "elf_begin"), &library), 0);
  const std::string whole = read_file(library.dli_fname, kGiB).value();
  std::mt19937 random{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same cases in every run.
  std::size_t found = 0;
  for (int round = 0; round < 200; ++round) {
    std::string image = whole;
    for (int change = 0; change < 30; ++change) {
      // The tables that describe the rest are at both ends.
      const std::size_t place = change % 3 == 0 ? random() % image.size() : random() % 2048;
      image[change % 2 == 0 ? place : image.size() - 1 - place] = static_cast<char>(random());
    }
    if (round % 5 == 0) image.resize(random() % image.size());
    const auto file = SymbolFile::elf_image(image, "damaged.so");
    for (std::uint64_t offset = 0; offset < whole.size(); offset += 997) {
      if (const Function* function = file->find(offset)) {
        EXPECT_TRUE(function->contains(offset));
        found += function->name().size();
      }
      file->source(offset);
      file->frame_rule(offset);
    }
  }
  EXPECT_GT(found, 0);
}

}  // namespace
}  // namespace itrace::decode
