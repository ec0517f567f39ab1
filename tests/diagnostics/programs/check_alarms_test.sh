#!/usr/bin/env bash
# Runs scripts/check-alarms on a folder of scripts that stand in for the suite.
set -euo pipefail
check_alarms=$(dirname "$0")/../../../scripts/check-alarms
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT
mkdir "$build"/{tests,examples}

program() {
  printf '#!/usr/bin/env bash\n%s\n' "$2" >"$build/$1"
  chmod +x "$build/$1"
}

# cases <program> <passes> <failures> <status without the checks> [what else it prints]
# Its last argument is automake::out=<file>.
cases() {
  program "tests/$1" "[[ \$CULVERT_CHECK ]] || exit $4
    last=\${*: -1}
    { seq -f ':test-result: PASS good %g' $2; seq -f ':test-result: FAIL bad %g' $3; } >\"\${last#*=}\"
    echo 'test cases: ${5:-}'
    exit $3"
}

# expect <status> <text>: of the suite as it stands, which is then made healthy again.
expect() {
  local output status=0
  output=$("$check_alarms" "$build" 2>&1) || status=$?
  if [[ $status != "$1" || $output != *"$2"* ]]; then
    echo "Expected $1 and '$2', but got $status and:"$'\n'"$output"
    exit 1
  fi
  make_healthy
}

make_healthy() {
  program tests/planted_race '[[ $CULVERT_CHECK != all ]] || echo "the race check failed"'
  program examples/first_kernel true
  cases core_test 5 0 0
  cases pmr_test 0 0 0
}

make_healthy
expect 0 "quiet   core_test"
cases core_test 5 2 0 && expect 0 "only without the checks: bad 2"
cases core_test 5 1 0 "a.cpp:7: failed: builds == 1" && expect 0 "a.cpp:7: failed: builds == 1"
cases core_test 5 1 1 && expect 1 "'bad 1' fails without the checks too"
cases core_test 0 5 0 && expect 1 "5 cases failed, and only 0 passed"
cases core_test 5 0 0 "the bounds check failed" && expect 1 "A check made a report"
cases core_test 5 1 0 "fatal error condition" && expect 1 "It ended early"
program tests/core_test 'exit 139' && expect 1 "It ended early"
program examples/first_kernel false && expect 1 "FAILED  first_kernel"
program examples/first_kernel 'echo "the race check failed"' && expect 1 "FAILED  first_kernel"
program tests/planted_race true && expect 1 "was not reported"
