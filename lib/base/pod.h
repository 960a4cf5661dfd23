// Where a container stands in Kubernetes.
#pragma once

#include <string>

namespace itrace {

// All empty outside Kubernetes, and where the node's runtime has not told.
struct Pod {
  std::string name;
  std::string space;  // Its namespace.
  std::string container;
  std::string image;

  // The name without what a Deployment, DaemonSet, Job or CronJob adds for each of its pods.
  std::string workload() const;
};

// From a manifest's Process or Trigger.
template <typename Message>
Pod pod_of(const Message& message) {
  return {message.pod(), message.namespace_(), message.container(), message.image()};
}

template <typename Message>
void set_pod(const Pod& pod, Message& message) {
  message.set_pod(pod.name);
  message.set_namespace_(pod.space);
  message.set_container(pod.container);
  message.set_image(pod.image);
}

}  // namespace itrace
