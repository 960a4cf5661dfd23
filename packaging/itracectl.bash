# shellcheck shell=bash
# Completion for itracectl. Options come from the program's own --help.

_itracectl_offer() { mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -W "$1" -- "$current"); }

_itracectl_ids() {
  echo latest
  timeout 2 "$program" "${socket[@]}" --json list 2>/dev/null |
    grep -oE '"id": *"[0-9]{8}-[0-9]{6}-[0-9a-f]+"' | cut -d '"' -f 4
}

_itracectl() {
  local program=$1 current=$2 previous=$3 command=() socket=() index word
  local commands='status doctor watch pause resume lend snapshot list info get pin unpin delete
    trigger show export debug perf'
  local fields='pid= tid= comm= exe= uid= unit= user_unit= cgroup= container_id= pod_uid= pod=
    namespace= container= image='
  COMPREPLY=()

  for ((index = 1; index < COMP_CWORD; index++)); do
    word=${COMP_WORDS[index]}
    if [[ $word == -- ]]; then
      compopt -o default 2>/dev/null
      return
    elif [[ $word == --socket ]]; then
      socket=(--socket "${COMP_WORDS[++index]}")
    elif [[ ${#command[@]} == 0 && " ${commands//$'\n'/} " == *" $word "* ]]; then
      command=("$word")
    elif [[ ${command[*]} == trigger && $word != -* ]]; then
      command+=("$word")
    fi
  done

  case $previous in
    --format) _itracectl_offer 'html perfetto chrome folded pprof lldb calls instructions core' && return ;;
    -o | --output | --socket | --cert | --key | --ca | =)
      compopt -o default 2>/dev/null
      return
      ;;
    --reason | --last | --after | --for | --cpus | --since | --from | --to | --jobs | --host | --store)
      return
      ;;
  esac
  if [[ $current == -* ]]; then
    _itracectl_offer "$("$program" "${command[@]}" --help 2>/dev/null | grep -E '^ +-' |
      grep -oE -- '--[a-z][a-z-]*')"
    return
  fi

  case ${command[*]} in
    '') _itracectl_offer "$commands" ;;
    trigger) _itracectl_offer 'add list remove resolve' ;;
    'trigger add') _itracectl_offer 'on= match= scope= rate= handled= binary= function= offset= after=
      longer_than= state= resource= threshold= signals=' ;;
    'trigger resolve') compopt -o default 2>/dev/null ;;
    snapshot) _itracectl_offer "$fields" ;;
    list) _itracectl_offer "$fields signature=" ;;
    delete) _itracectl_offer "$(_itracectl_ids) $fields signature=" ;;
    info | get | pin | unpin | perf) _itracectl_offer "$(_itracectl_ids)" ;;
    show | export | debug)
      _itracectl_offer "$(_itracectl_ids)"
      compopt -o filenames 2>/dev/null
      mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$current")
      ;;
  esac
  [[ ${COMPREPLY[0]-} != *= ]] || compopt -o nospace 2>/dev/null
  return 0
}

complete -F _itracectl itracectl
