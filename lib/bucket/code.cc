#include "lib/bucket/code.h"

#include <zstd.h>

#include "lib/base/fd.h"
#include "lib/base/mapping.h"
#include "lib/base/text.h"
#include "lib/bucket/keys.h"

namespace itrace::bucket {
namespace {

Result<> compress(Bytes content, const Http::Sink& sink) {
  const std::unique_ptr<ZSTD_CCtx, std::size_t (*)(ZSTD_CCtx*)> zstd{::ZSTD_createCCtx(),
                                                                     ::ZSTD_freeCCtx};
  std::vector<std::uint8_t> packed(::ZSTD_CStreamOutSize());
  ZSTD_inBuffer in{content.data(), content.size(), 0};
  for (std::size_t left = 1; left != 0;) {
    ZSTD_outBuffer out{packed.data(), packed.size(), 0};
    left = ::ZSTD_compressStream2(zstd.get(), &out, &in, ZSTD_e_end);
    if (::ZSTD_isError(left) != 0) return fail(EAGAIN, ::ZSTD_getErrorName(left));
    ITRACE_CHECK(sink(Bytes{packed}.first(out.pos)));
  }
  return {};
}

}  // namespace

Result<std::string> put_code(Bucket& bucket, Bytes content,
                             const std::function<void(const std::string&)>& unfinished) {
  std::string sha256 = digest_of(content);
  ITRACE_TRY(is_there, bucket.has(code_key(sha256)));
  if (!is_there)
    ITRACE_CHECK(bucket.put(code_key(sha256), std::bind_front(compress, content), unfinished));
  return sha256;
}

Result<> get_code(Bucket& bucket, const std::string& sha256, std::uint64_t size, int fd) {
  const auto damaged = [&] {
    return fail(EBADMSG, printable(code_key(sha256)) + " is damaged",
                "delete it, and the next upload replaces it");
  };
  if (!from_hex(sha256)) return damaged();
  const std::unique_ptr<ZSTD_DCtx, std::size_t (*)(ZSTD_DCtx*)> zstd{::ZSTD_createDCtx(),
                                                                     ::ZSTD_freeDCtx};
  std::vector<std::uint8_t> plain(::ZSTD_DStreamOutSize());
  std::uint64_t written = 0;
  const auto unpack = [&](Bytes bytes) -> Result<> {
    ZSTD_inBuffer in{bytes.data(), bytes.size(), 0};
    for (bool full = false; full || in.pos < in.size;) {
      ZSTD_outBuffer out{plain.data(), plain.size(), 0};
      if (::ZSTD_isError(::ZSTD_decompressStream(zstd.get(), &out, &in)) != 0 ||
          out.pos > size - written)
        return damaged();
      ITRACE_CHECK(write_all_at(fd, Bytes{plain}.first(out.pos), written));
      written += out.pos;
      full = out.pos == out.size;
    }
    return {};
  };
  ITRACE_CHECK(bucket.get(code_key(sha256), [&]() -> Http::Sink {
    ::ZSTD_DCtx_reset(zstd.get(), ZSTD_reset_session_only);
    written = 0;
    return unpack;
  }));
  ITRACE_TRY(content, Mapping::of_file(fd));
  if (digest_of(content.bytes()) != sha256) return damaged();
  return {};
}

}  // namespace itrace::bucket
