#!/usr/bin/env bash
# Times nvcc on a file that only includes culvert.hpp, against one that includes CCCL's launch,
# stream and buffer headers. The files take turns, and each is judged by its median.
#
#   benchmarks/compile_time.sh [--csv path] [--filter text] [--rounds n]
#
# CCCL 3.2 is looked for in CULVERT_CCCL_DIR, in .deps/cccl and in the toolkit.
caller=$PWD
cccl_dir=${CULVERT_CCCL_DIR:+$(realpath -m "$CULVERT_CCCL_DIR")}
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
places=("$root/.deps/cccl" "$(dirname "$(dirname "$(realpath "$nvcc")")")")
[[ -z $cccl_dir ]] || places=("$cccl_dir")
cccl=""
for place in "${places[@]}"; do
  for folder in "$place"/{include/cccl,include,cccl,.}; do
    if [[ -z $cccl && -f $folder/cuda/buffer ]]; then cccl=$folder; fi
  done
done
[[ $cccl ]] || fail "no CCCL 3.2 in ${places[*]}: set CULVERT_CCCL_DIR"

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
echo '#include <culvert/culvert.hpp>' >"$scratch/culvert.cu"
printf '#include <cuda/%s>\n' launch stream buffer | tee "$scratch/cccl.cu" >"$scratch/again.cu"
printf '#include <culvert/%s.hpp>\n' kernel/launch stream/stream memory/buffer >"$scratch/parts.cu"
: >"$scratch/empty.cu"

compile() {
  quietly "$nvcc" -std=c++20 -I "$root/include" -I "$cccl" "$scratch/$1.cu" -o "$scratch/out" "$2"
}

# Preprocessing warms the file cache, at a small part of a compilation's cost.
compile culvert -E
compile cccl -E
variants=(culvert parts cccl again empty)
for ((round = 0; round < rounds; ++round)); do
  for ((turn = 0; turn < ${#variants[@]}; ++turn)); do
    variant=${variants[(round + turn) % ${#variants[@]}]}
    start=$(date +%s%N)
    compile "$variant" -c
    echo $(($(date +%s%N) - start)) >>"$scratch/$variant.ns"
  done
done

median() {
  sort -n "$scratch/$1.ns" |
    awk '{ v[NR] = $1 } END { printf "%.0f", (v[int((NR + 1) / 2)] + v[int(NR / 2) + 1]) / 2 }'
}

machine="nvcc $("$nvcc" --version | sed -n 's/.*, V//p')"
layout='%-44s %-19s %9s %9s %7s  %-13s %s\n'

# Takes the work's name, its variant, and the ratio that it must not exceed, if there is one.
row() {
  LC_ALL=C awk -v work="$1" -v ours="$(median "$2")" -v limit="${3:-}" -v base="$(median cccl)" \
    -v layout="$layout" -v machine="$machine" -v section="$section" -v csv="$csv" 'BEGIN {
      name = "CCCL 3.2"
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
row "compile culvert.hpp" culvert 0.7
row "compile launch, stream and buffer headers" parts
row "(floor: an empty file)" empty
row "(noise: the baseline again)" again
