// Credentials and settings, from where AWS's own tools keep them. No error quotes a secret.
#pragma once

#include <string>

#include "lib/base/error.h"

namespace itrace {

struct Account {
  // From the text of a credentials file: its profile `default`, or its only one.
  static Result<Account> parse(const std::string& text);
  // From the AWS_* variables, and then from the profile in ~/.aws/credentials and ~/.aws/config.
  static Result<Account> of_user();

  std::string key_id;
  std::string secret;
  std::string session_token;
  std::string region;
  std::string endpoint;
  std::string authorities;  // PEM, or empty for the system's.
};

}  // namespace itrace
