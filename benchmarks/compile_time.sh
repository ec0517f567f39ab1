#!/usr/bin/env bash
# Times `nvcc -O2` on the README's program with basics.hpp, with culvert.hpp and compiled, against the
# same program in raw CUDA. It counts CPU time, to a linked program. The variants take turns, and
# each is judged by its median.
#
#   benchmarks/compile_time.sh [--csv path] [--filter text] [--rounds n]
caller=$PWD
source "$(dirname "$0")/../scripts/common.sh"

csv=/dev/null filter="" rounds=3
while (($#)); do
  case $1:$# in
    *:1) ;;
    --csv:*) csv=$(cd "$caller" && realpath -m "$2") && shift 2 && continue ;;
    --filter:*) filter=$2 && shift 2 && continue ;;
    --rounds:*) rounds=$2 && shift 2 && continue ;;
  esac
  fail "usage: $0 [--csv path] [--filter text] [--rounds n]"
done
[[ $rounds =~ ^[1-9][0-9]*$ ]] || fail "--rounds takes a positive number, not '$rounds'"
section="compile time"
[[ $section == *"$filter"* ]] || fail "the only section is '$section'"
echo "machine,section,work,baseline_name,baseline,culvert,unit,ratio,target,verdict,detail" >"$csv"

find_nvcc
export LC_ALL=C
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
program=$scratch/program.cu
awk '/^```cpp$/ { inside = 1; next } inside && /^```$/ { exit } inside' README.md >"$program"
grep -q 'int main' "$program" || fail "the README's first C++ block is not a whole program"
sed 's|<culvert/culvert.hpp>|<culvert/basics.hpp>|' "$program" >"$scratch/basics.cu"
grep -q 'culvert/basics.hpp' "$scratch/basics.cu" || fail "the README's program does not include culvert.hpp"

# measure <variant> <nvcc argument...>: appends the user and system time to the variant's file.
measure() {
  local TIMEFORMAT='%U %S'
  { time quietly "$nvcc" -std=c++20 -O2 -arch=sm_90 "${@:2}" 2>&3; } 3>&2 2>>"$scratch/$1.times"
}

build() {
  case $1 in
    raw) set -- "$1" benchmarks/support/readme_in_raw_cuda.cu ;;
    basics) set -- "$1" -I include "$scratch/basics.cu" ;;
    header_only) set -- "$1" -I include "$program" ;;
    compiled) set -- "$1" -I include -DCULVERT_COMPILED "$program" "$scratch/bodies.o" ;;
  esac
  measure "$@" -o "$scratch/out"
}

# This warms the file cache too.
measure bodies -I include -DCULVERT_COMPILED -c src/culvert.cpp -o "$scratch/bodies.o"
variants=(raw basics header_only compiled)
for ((round = 0; round < rounds; ++round)); do
  for ((turn = 0; turn < ${#variants[@]}; ++turn)); do
    build "${variants[(round + turn) % ${#variants[@]}]}"
  done
done

median() {
  awk '{ print $1 + $2 }' "$scratch/$1.times" | sort -n |
    awk '{ v[NR] = $1 } END { printf "%.0f", 1e9 * (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2 }'
}

machine="nvcc $("$nvcc" --version | sed -n 's/.*, V//p')"
layout='%-44s %-19s %9s %9s %7s  %-13s %s\n'

# Takes the work's name, its variant, and the ratio that it must not exceed, if there is one.
row() {
  awk -v work="$1" -v ours="$(median "$2")" -v limit="${3:-}" -v base="$(median raw)" \
    -v layout="$layout" -v machine="$machine" -v section="$section" -v csv="$csv" 'BEGIN {
      name = "raw CUDA"
      ratio = ours / base
      if (limit != "") { target = "<= " limit "x"; verdict = ratio <= limit + 0 ? "met" : "MISSED" }
      printf layout, work, name, sprintf("%.2f s", base / 1e9), sprintf("%.2f s", ours / 1e9),
        sprintf("%.3f", ratio), target, verdict
      printf "\"%s\",\"%s\",\"%s\",\"%s\",%s,%s,ns,%f,\"%s\",%s,0\n", machine, section, work, name,
        base, ours, ratio, target, verdict >> csv
    }'
}

echo "$machine"
# shellcheck disable=SC2059
printf "$layout" work baseline "" Culvert ratio target ""
row "the README's program, basics.hpp" basics 5.5
row "the README's program, culvert.hpp" header_only 9.2
row "the README's program, compiled" compiled 2.7
row "(once: the compiled bodies, as one file)" bodies
