# Makes one of Alertmanager's alerts of an alert. It resolves by itself after resolve_timeout.
#
#   [notify.alertmanager]
#   url = "http://alertmanager:9093/api/v2/alerts"
#   filter = ["/usr/bin/jq", "-f", "/usr/share/itraced/notify/alertmanager.jq"]

def present: with_entries(select(.value != ""));

[{
  labels: ({alertname: "ItracedSnapshot", kind, signature, instance: .host, namespace, pod, container,
            unit: (if .pod == "" then .unit else "" end)} | present),
  annotations: ({summary: .headline, description: (.explanation | join(" ")),
                 stack: (.stack | join("\n")), fetch} | present)
}]
