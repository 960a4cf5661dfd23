// Tells the process table which pod each new container is of. It reads the annotations in the
// container's OCI configuration, which its runtime keeps in /run from before its cgroup is made.
// That needs no socket of the runtime and no right in the cluster. Loop thread only.
#pragma once

#include "daemon/process/journal.h"

namespace itrace {

class PodFinder {
 public:
  explicit PodFinder(Journal& journal) : journal_(journal) {}

  // Paths in which * stands for a container's id.
  void configure(std::vector<std::string> bundles);
  void look_for_unknown();

 private:
  Journal& journal_;
  std::vector<std::string> bundles_;
};

}  // namespace itrace
