// Runs a phase of the epilogue on a chunk: kVector neighbouring elements that one thread loads, computes and stores.
#pragma once

#include "epilogue/phases.hpp"
#include "map/access.hpp"
#include "map/place.hpp"

namespace einfuse::device::map {

/// Config has kVector, kLead (the mode along which a chunk lies), kRagged, and a way of access.hpp for each input in
/// Loads and for each output in Stores.
template <class Config, class Epilogue>
struct Chunk {
  static constexpr int kVector = Config::kVector;
  using Here = Place<Epilogue>;

  template <class Way, class Tensor>
  using Held = typename Way::template Held<Tensor, Config::kLead, kVector, Config::kRagged>;
  template <int kSlot>
  using Input = Held<At<kSlot, typename Config::Loads>, At<kSlot, typename Epilogue::Inputs>>;
  template <int kSlot>
  using Output = Held<At<kSlot, typename Config::Stores>, At<kSlot, typename Epilogue::Outputs>>;
  template <int kSlot>
  struct Results {
    typename Output<kSlot>::Element values[kVector];
    f32 previous;  ///< The last value, before conversion.
  };
  template <int kSlot>
  using Total = typename At<kSlot, typename Epilogue::Reductions>::Value[kVector];

  /// Each reduction's value for each element of a chunk.
  using Totals = Table<Epilogue::Reductions::kSize, Total>;

  Table<Epilogue::Inputs::kSize, Input> inputs{};

  template <class Slots>
  EF_DEVICE void load(Slots slots, Words words, const Here& place) {
    for_each(slots, [&]<int kSlot>() EF_LAMBDA { get<kSlot>(inputs).load(words, place.entries[kSlot], place.count); });
  }

  /// Feeds the phase's reductions and stores the outputs in `slots`. The inputs that those need are loaded.
  template <int kPhase, class Slots>
  EF_DEVICE void run(Slots slots, Words words, const Here& place, Totals& totals) const {
    if (place.count == 0) return;
    Table<Epilogue::Outputs::kSize, Results> results{};
    EF_UNROLL
    for (int i = 0; i < kVector; ++i) {
      Element element{*this, words, place, totals, results, i};
      Epilogue::template run<kPhase>(words, element);
    }
    for_each(slots, [&]<int kSlot>() EF_LAMBDA {
      Output<kSlot>::store(words, place.entries[Here::kFirstOutput + kSlot], get<kSlot>(results).values, place.count);
    });
  }

 private:
  struct Element {
    const Chunk& chunk;
    Words words;
    const Here& place;
    Totals& totals;
    Table<Epilogue::Outputs::kSize, Results>& results;
    int i;

    template <int kSlot>
    EF_DEVICE auto input() const {
      return get<kSlot>(chunk.inputs)[i];
    }
    template <int kSlot>
    EF_DEVICE i64 index() const {
      using Strides = At<kSlot, typename Epilogue::Indices>;
      const auto first = static_cast<i64>(place.entries[Here::kFirstIndex + kSlot]);
      if constexpr (Epilogue::kDraws && !Config::kRagged && kVector % 2 == 0 && kIsCoordinate<Config::kLead, Strides>) {
        return paired_index(first + i / 2 * 2, i % 2);
      } else {
        return first + i * At<Config::kLead, Strides>::get(words);
      }
    }
    template <int kSlot, class Value>
    EF_DEVICE void store(Value value) {
      using Stored = typename Output<kSlot>::Element;
      auto& result = get<kSlot>(results);
      result.values[i] = convert<Stored>(value);
      // Converting two neighbours in one instruction leaves their single conversions unused.
      if constexpr (sizeof(Stored) == 2 && kSame<Value, f32>) {
        if (i % 2 == 1) {
          const auto pair = bit_cast<Vector<Stored, 2>>(convert_pair<Stored>(result.previous, value));
          result.values[i - 1] = pair.elements[0];
          result.values[i] = pair.elements[1];
        }
        result.previous = value;
      }
    }
    template <int kSlot, class Value>
    EF_DEVICE void reduce(Value value) {
      using Reduction = At<kSlot, typename Epilogue::Reductions>;
      auto& total = get<kSlot>(totals)[i];
      const auto merged = Reduction::merge(total, convert<typename Reduction::Value>(value));
      total = !Config::kRagged || i < place.count ? merged : total;
    }
    template <int kSlot>
    EF_DEVICE auto reduced() const {
      return get<kSlot>(totals)[i];
    }
  };
};

}  // namespace einfuse::device::map
