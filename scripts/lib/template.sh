# shellcheck shell=bash

# render NAME: prints scripts/stack.d/NAME with each @VARIABLE@ replaced by its value.
render() {
  local rest name
  rest=$(<"$ROOT/scripts/stack.d/$1")
  while [[ $rest =~ @([A-Z_]+)@ ]]; do
    name=${BASH_REMATCH[1]}
    printf '%s%s' "${rest%%"@$name@"*}" "${!name}"
    rest=${rest#*"@$name@"}
  done
  printf '%s\n' "$rest"
}
