#pragma once

// Which accesses nothing orders, from the order of the calls alone. Calls no CUDA, takes no lock.
//
// A stream may wait for a value that is only written later. Its steps are then held back until that
// write comes, or until the host learns that the stream has got past the wait. In that case, and
// wherever else the cause of an order is not known, the stream counts as behind all other work.

#include <culvert/diagnostics/detail/ledger.hpp>
#include <culvert/stream/comparison.hpp>

namespace culvert::inline CULVERT_DETAIL_RELEASE::detail::monitoring {

struct Step {
  enum class Kind : unsigned char {
    access,       ///< Of `region`, in `ledger`. With `is_brief` it is over when the call returns.
    signal,       ///< Work is given the flag at `region`.
    stray,        ///< Work may write outside `ledger`. The model ignores it.
    birth,        ///< `ledger` has its first contents.
    admit,        ///< Waits for that.
    scope_begin,  ///< Waits for the ends of the conflicting `Enqueue`s.
    scope_end,
    record,       ///< Under the key `number`. Once added, into `stamp`.
    wait,         ///< For the latest record under `number`. Once added, for `stamp`.
    wait_unseen,  ///< For work that is not known.
    store,        ///< Of `number`, to the word at `region`.
    wait_value,
  };

  Kind kind;
  Ref<Ledger> ledger{};
  Region region{};
  bool writes = false;
  const Site* site = nullptr;
  std::uint64_t number = 0;
  Comparison comparison{};
  /// A record is a graph's. A wait is for an event that raw calls or a graph may have recorded.
  bool is_unsure = false;
  bool is_brief = false;
  bool is_exposed = false;  ///< Of a record: see `Stamp`.
  Ref<Stamp> stamp{};
};

class RaceModel;

/// A stream of a model, which must outlive it.
struct Strand : Note {
  enum class Role : unsigned char { alone, blocking, legacy };

  Strand(RaceModel& of, std::string name, Role its_role = Role::alone, int its_device = 0);
  ~Strand() override;

  bool is_spent() override {
    return held.empty() && known.prune() && (source->done >= now || source->trails == 0);
  }

  RaceModel& model;
  const Ref<Source> source;
  const Role role;
  const int device;
  std::uint64_t now = 0;
  Knowledge known;
  List<Step> held;  ///< From `taken` on, these have not happened yet.
  std::size_t taken = 0;
  std::uint64_t progress = 0;
  bool is_forced = false;
};

class RaceModel {
 public:
  /// A capture's model is given one ledger for all memory, and tells only about branches.
  explicit RaceModel(Findings& findings, Ledger* of_capture = nullptr) noexcept
      : findings_(findings), of_capture_(of_capture) {}

  /// Call it before the steps of each operation, for the order that the legacy stream imposes.
  void begin(Strand& strand) {
    if (strand.role == Strand::Role::alone || legacies_ == 0) return;
    for (Strand* other : strands_) {
      if (other->role == Strand::Role::alone || other->role == strand.role ||
          other->device != strand.device) {
        continue;
      }
      other->held.empty() && strand.held.empty() ? join(strand.known, *other)
                                                 : wait(strand, stamp(*other));
    }
  }

  void add(Strand& strand, const Step& step);

  /// A graph whose nodes are not known may wait for any event, and record any that a graph has.
  void add_unseen_graph(Strand& strand) {
    submit(strand, {Step::Kind::wait_unseen});
    for (const Table::Cell& cell : records_.cells()) {
      if (cell.note) static_cast<Stamp&>(*cell.note).is_from_graph = false;
    }
  }

  /// What `strand` knows after its steps so far.
  CULVERT_DETAIL_OUT_OF_LINE Ref<Stamp> stamp(Strand& strand) {
    auto made = Ref<Stamp>::adopt(new Stamp);
    made->pending_on = &strand;
    submit(strand, {.kind = Step::Kind::record, .stamp = made});
    return made;
  }

  /// May be null.
  [[nodiscard]] Stamp* recorded(std::uint64_t key) noexcept { return records_.find<Stamp>(key); }
  [[nodiscard]] const List<Strand*>& strands() const noexcept { return strands_; }

  /// The host has seen that the work before `reached` is done.
  void learn(const Stamp& reached) {
    while (reached.pending_on != nullptr) force(*reached.pending_on);
    reached.known.tell_host();
  }

  /// The host has read `value` from the word at `address`.
  void learn(Ledger& ledger, std::uint64_t address, std::uint64_t value);

  void host_stores(Ledger& ledger, std::uint64_t address, std::uint64_t value) {
    ledger.word_at(address).store(value);
    resume();
  }

 private:
  friend struct Strand;
  /// More than CUDA queues behind a wait that is not over.
  static constexpr std::size_t most_held = 1 << 16;

  static void join(Knowledge& known, const Strand& other) {
    known.join(other.known);
    known.add(*other.source, other.now);
  }

  CULVERT_DETAIL_OUT_OF_LINE void wait(Strand& strand, const Ref<Stamp>& until) {
    if (until && !until->orders_nothing())
      submit(strand, {.kind = Step::Kind::wait, .stamp = until});
  }

  Ledger& ledger_of(const Step& step) const noexcept {
    return of_capture_ != nullptr ? *of_capture_ : *step.ledger;
  }

  void submit(Strand& strand, const Step& step);
  /// False, with nothing done, if the step has to wait.
  bool take(Strand& strand, const Step& step);
  bool pass_value_wait(Strand& strand, const Step& step);
  void access(Strand& strand, const Step& step);
  void blur_words(const Strand& strand, const Step& step);
  CULVERT_DETAIL_COLD void report(const Strand& strand, const Step& step, const Trail& earlier,
                                  const SharedBytes& shared);

  /// Takes the held steps that need wait no longer.
  void resume();
  /// Gets `strand` past the step that holds it up.
  void force(Strand& strand);
  /// A strand that holds back a write to the word at `address`, or null.
  [[nodiscard]] Strand* holding_write(std::uint64_t address) const noexcept;

  Findings& findings_;
  Ledger* const of_capture_;
  Table records_;
  List<Strand*> strands_;
  List<Strand*> waiting_;  ///< Those with held steps.
  std::size_t legacies_ = 0;
};

}  // namespace culvert::inline CULVERT_DETAIL_RELEASE::detail::monitoring

#include <culvert/diagnostics/detail/race_model.ipp>
