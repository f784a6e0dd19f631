// The reductions and normalisations of the epilogue language, on fields. `modes` has one letter per mode.
#pragma once

#include "reference/field.hpp"

namespace einfuse::reference {

Field sum(const Field& x, std::string_view modes);
Field mean(const Field& x, std::string_view modes);
Field max(const Field& x, std::string_view modes);
Field min(const Field& x, std::string_view modes);
Field logsumexp(const Field& x, std::string_view modes);

/// The mode keeps `count` positions. Where values overlap, the position may be that of any.
Field topk(const Field& x, char mode, std::int64_t count);
Field argtopk(const Field& x, char mode, std::int64_t count);

/// The sum of exp(x - max(x)).
Field softmax_sum(const Field& x, std::string_view modes);
Field softmax(const Field& x, std::string_view modes);
/// For a result of type `type`, to which a very long row may be rounded twice.
Field stored_softmax(DType type, const Field& x, std::string_view modes);
Field log_softmax(const Field& x, std::string_view modes);
/// One over the root of the variance plus `eps`.
Field reciprocal_deviation(const Field& x, std::string_view modes, double eps = 1e-5);
Field layer_norm(const Field& x, std::string_view modes, double eps = 1e-5);
Field rms_norm(const Field& x, std::string_view modes, double eps = 1e-5);
/// A norm's argument, which a GPU may round to `type` first. For LayerNorm it rounds the distance from the mean of each
/// `width` columns.
Field narrowed(DType type, const Field& x, char mode, std::int64_t width = 0);

}  // namespace einfuse::reference
