#include "cli/arguments.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <memory>

#include "cli/commands.hpp"
#include "cli/flags.hpp"
#include "core/text.hpp"
#include "cuda/devices.hpp"
#include "einfuse/error.hpp"
#include "einfuse/version.hpp"

namespace einfuse::cli {
namespace {

/// Values pass through as text, so that one place words the errors and "010" is not read as octal.
template <class Read>
CLI::Option* add_read(CLI::App& app, const std::string& name, const std::string& help, Read read) {
  return app.add_option_function<std::string>(name, std::move(read), help);
}

template <class Count>
void add_count(CLI::App& app, const std::string& name, Count& count, const std::string& help) {
  const auto read = [&count, name](const std::string& text) {
    count = static_cast<Count>(
        parse_count(text, name.substr(0, name.find(',')), std::numeric_limits<std::make_signed_t<Count>>::max()));
  };
  add_read(app, name, help, read)->type_name("COUNT")->default_str(concat(count));
}

template <class Real>
CLI::Option* add_real(CLI::App& app, const std::string& name, Real& real, const std::string& help) {
  return add_read(app, name, help, [&real, name](const std::string& text) { real = parse_real(text, name); })
      ->type_name("NUMBER");
}

CLI::Option* add_list(CLI::App& app, const std::string& name, std::vector<std::string>& list, const std::string& help) {
  return add_read(app, name, help, [&list](const std::string& text) { list = list_items(text, ','); })
      ->type_name("LIST");
}

void add_layout(CLI::App& app, const std::string& name, std::string& layout, const std::string& help) {
  app.add_option(name, layout, help)->check(CLI::IsMember({"row", "column"}));
}

void add_scales(CLI::App& app, double& alpha, double& beta) {
  add_real(app, "--alpha", alpha, "The product's factor")->default_str(concat(alpha));
  add_real(app, "--beta", beta, "C's factor")->default_str(concat(beta));
}

void declare(CLI::App& app, CallFlags& flags) {
  app.add_option("--device", flags.device, "cpu, cuda or cuda:N; by default the GPU, if there is one");
  app.add_option("--precision", flags.precision, "highest, tf32 or fast");
  add_list(app, "--out-dtype", flags.out_types, "The type of all results, or of each");
  app.add_flag("--batch-invariant", flags.batch_invariant, "Keep a row's bits whatever the number of rows");
  app.add_option("--options", flags.options, "key=value,...: choices forced on the GPU planner");
}

void declare(CLI::App& app, MeasureFlags& flags) {
  app.add_option("--dtype", flags.type, "The operands' type");
  add_count(app, "--seed", flags.seed, "Of the random inputs");
  add_count(app, "--iterations", flags.iterations, "Timed runs; 0 skips timing");
  app.add_option("--verify", flags.verify, "Compare the results with an f64 reference")->default_str("true");
  add_real(app, "--tolerance", flags.tolerance,
           "Allow each element this error times max(1, |value|), not the derived bound");
  declare(app, flags.call);
}

void declare(CLI::App& app, GemmFlags& flags) {
  add_count(app, "M,--m", flags.m, "Rows of A and D");
  add_count(app, "N,--n", flags.n, "Columns of B and D");
  add_count(app, "K,--k", flags.k, "Columns of A, rows of B");
  add_read(app, "--activation", "none, or a function such as relu or gelu; by default hardswish, for real types",
           [&flags](const std::string& name) { flags.activation = name; });
  add_scales(app, flags.alpha, flags.beta);
  app.add_flag("--bias", flags.bias, "C is one row, added to every row");
  add_layout(app, "--layout-a", flags.layout_a, "A's order in memory");
  add_layout(app, "--layout-b", flags.layout_b, "B's order in memory");
  add_layout(app, "--layout-c", flags.layout_c, "C's and D's order in memory");
  declare(app, flags.measure);
}

void declare(CLI::App& app, SoftmaxFlags& flags) {
  add_count(app, "--m", flags.m, "Rows");
  add_count(app, "--n", flags.n, "The length of a row");
  add_count(app, "--k", flags.k, "The contracted extent");
  add_count(app, "--batch-count", flags.batches, "Batches");
  add_scales(app, flags.alpha, flags.beta);
  app.add_flag("--all-results", flags.all_results, "Also store the logits, and each row's maximum and sum");
  declare(app, flags.measure);
}

void declare(CLI::App& app, LayerNormFlags& flags) {
  add_count(app, "--hidden-dim", flags.hidden, "The length of a normalised row");
  add_count(app, "--valid-word-num", flags.words, "Rows");
  add_layout(app, "--layout", flags.layout, "The result's order in memory");
  app.add_flag("--all-results", flags.all_results,
               "Also store the values after and before the norm, and its statistics");
  declare(app, flags.measure);
}

void declare(CLI::App& app, GettFlags& flags) {
  add_list(app, "--modeA", flags.modes_a, "A's modes, fastest first: m,k,l")->required();
  add_list(app, "--modeB", flags.modes_b, "B's modes, fastest first: k,n,l")->required();
  add_list(app, "--modeC", flags.modes_c, "C's and D's modes, fastest first: m,n,l")->required();
  add_list(app, "--extents", flags.extents, "m:4096,n:4096,k:4096; other modes have extent 1")->required();
  add_scales(app, flags.alpha, flags.beta);
  declare(app, flags.measure);
}

void declare(CLI::App& app, EinsumFlags& flags, const std::string& array) {
  app.add_option("spec", flags.spec, "An einsum string, in quotes: \"mk,nk->mn\"")->required();
  app.add_option("operands", flags.operands, "Each is " + array)->required();
  CLI::Option* const text = app.add_option("-e,--epilogue", flags.epilogue, "Such as \"gelu(acc + bias[n])\"");
  app.add_option("--epilogue-file", flags.epilogue_file, "A file that holds the epilogue")->excludes(text);
  app.add_option("-i,--input", flags.inputs, "name=value: a number, or " + array)->allow_extra_args(false);
  declare(app, flags.call);
}

void declare(CLI::App& app, RunFlags& flags) {
  declare(app, flags.einsum, "a .npy file");
  app.add_option("-o,--output", flags.outputs, "A .npy file to write, once per result")
      ->required()
      ->allow_extra_args(false);
  app.add_flag("--force", flags.force, "Replace output files that exist");
}

void declare(CLI::App& app, PlanningFlags& flags) {
  declare(app, flags.einsum, "a type and extents, as in f16:4096x768, or a .npy file");
  app.add_option("--gpu", flags.gpu, "Plan for this model, present or not: " + join(cuda::gpu_models(), ", "))
      ->excludes("--device");
  if (app.get_name() != "prepare") return;
  app.add_option("--range", flags.ranges,
                 "M=1..8192, M=8..512:8 or M=1,2,4: the extents that M stands for in f16:Mx768")
      ->allow_extra_args(false);
}

void declare(CLI::App& app, TuneFlags& flags) {
  declare(app, flags.einsum, "a type and extents, as in f16:4096x768, or a .npy file");
  add_count(app, "--candidates", flags.candidates, "The most plans to time");
  app.add_flag("--dry-run", flags.dry_run, "Leave the tuning file alone");
}

CLI::App& add_command(CLI::App& app, Invocation& invocation, const std::string& name, const std::string& help,
                      std::function<Report()> command) {
  CLI::App& subcommand = *app.add_subcommand(name, help);
  subcommand.add_flag("--json", invocation.json, "Print the report as JSON");
  subcommand.callback([&invocation, command = std::move(command)] { invocation.command = command; });
  return subcommand;
}

template <class Flags>
void add_command(CLI::App& app, Invocation& invocation, const std::string& name, const std::string& help,
                 Report (*command)(const Flags&)) {
  const auto flags = std::make_shared<Flags>();
  declare(add_command(app, invocation, name, help, [=] { return command(*flags); }), *flags);
}

}  // namespace

Invocation parse_arguments(std::vector<std::string> arguments) {
  Invocation invocation;
  CLI::App app("Tensor contractions fused with the work that follows them.", "einfuse");
  app.option_defaults()->always_capture_default();
  app.set_version_flag("--version", std::string(kVersion));
  app.require_subcommand(0, 1);
  add_command(app, invocation, "gemm", "Verify and time D = activation(alpha A B + beta C)", gemm_command);
  add_command(app, invocation, "softmax", "Verify and time softmax(alpha A B + beta C)", softmax_command);
  add_command(app, invocation, "layernorm", "Verify and time a product, LayerNorm and a second product",
              layernorm_command);
  add_command(app, invocation, "gett", "Verify and time a tensor contraction", gett_command);
  add_command(app, invocation, "run", "Run a spec and an epilogue on .npy files", run_command);
  add_command(app, invocation, "explain", "Show the plan of a spec and an epilogue", explain_command);
  add_command(app, invocation, "prepare", "Compile kernels into the cache ahead of time", prepare_command);
  add_command(app, invocation, "tune", "Time the candidate plans of a call, and store the winner", tune_command);
  add_command(app, invocation, "info", "Show the GPUs, the kernel compiler and the cache", std::function(info_command));
  const auto action = std::make_shared<std::string>("size");
  add_command(app, invocation, "cache", "List, size or clear the kernel cache", [=] { return cache_command(*action); })
      .add_option("action", *action)
      ->check(CLI::IsMember({"list", "size", "clear"}));

  for (std::string& argument : arguments) {
    if (argument.starts_with("--")) std::replace(argument.begin(), std::ranges::find(argument, '='), '_', '-');
  }
  std::ranges::reverse(arguments);
  try {
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    return {.text = app.help()};
  } catch (const CLI::CallForVersion&) {
    return {.text = concat("einfuse ", kVersion, "\n")};
  } catch (const CLI::ParseError& error) {
    const std::string command = app.get_subcommands().empty() ? "" : app.get_subcommands()[0]->get_name() + " ";
    throw ValueError(concat(error.what(), "\nSee: einfuse ", command, "--help"));
  }
  if (!invocation.command) throw ValueError("a command is needed.\n" + app.help());
  return invocation;
}

}  // namespace einfuse::cli
