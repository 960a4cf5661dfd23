#include "daemon/api/service/status_code.h"

namespace itrace::api {

StatusCode status_code(const Error& error) {
  switch (error.code) {
    case ECANCELED:
      return {1, "Cancelled"};
    case EINVAL:
    case ENOTUNIQ:
    case ENOEXEC:
      return {3, "InvalidArgument"};
    case ETIMEDOUT:
      return {4, "DeadlineExceeded"};
    case ENOENT:
    case ESRCH:
      return {5, "NotFound"};
    case EEXIST:
      return {6, "AlreadyExists"};
    case EACCES:
    case EPERM:
      return {7, "PermissionDenied"};
    case EAGAIN:
    case EDQUOT:
    case EFBIG:
    case EMFILE:
    case ENOMEM:
    case ENOSPC:
      return {8, "ResourceExhausted"};
    case EALREADY:
    case EBUSY:
    case ENODATA:
    case ENODEV:
      return {9, "FailedPrecondition"};
    case ERANGE:
      return {11, "OutOfRange"};
    case ENOSYS:
    case EOPNOTSUPP:
      return {12, "Unimplemented"};
    case ESHUTDOWN:
      return {14, "Unavailable"};
    case EBADMSG:
      return {15, "DataLoss"};
    case ENOKEY:
      return {16, "Unauthenticated"};
    default:
      return {13, "Internal"};
  }
}

}  // namespace itrace::api
