# Makes a message for Slack or Mattermost of an alert.
#
#   [notify.chat]
#   url = "https://hooks.slack.com/services/..."
#   filter = ["/usr/bin/jq", "-f", "/usr/share/itraced/notify/chat.jq"]

# A crashed program chooses its names. Inside a block of code they mention nobody and link to
# nothing, and with no backtick they cannot end it.
def as_code: "```\n" + (.[:3500] | gsub("`"; "'") | gsub("&"; "&amp;") | gsub("<"; "&lt;") | gsub(">"; "&gt;")) + "\n```";

{
  text: ([.headline, .explanation[],
          ([.host, .unit, .namespace, .pod, .signature] | map(select(. != "")) | join("  ")),
          .fetch, "", .stack[:10][]] | join("\n") | as_code),
  unfurl_links: false
}
