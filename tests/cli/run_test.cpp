// `einfuse run` and its files. data/make_files.py shows what they hold.
#include "cli/npy.hpp"
#include "einfuse/error.hpp"
#include "reference/elements.hpp"
#include "sandbox.hpp"

namespace einfuse::cli {
namespace {

using Numbers = std::vector<double>;

class RunCommand : public Sandbox {
 protected:
  [[nodiscard]] Numbers numbers(const std::string& path, std::optional<DType> raw_type = {}) const {
    const reference::Array array = parse_npy(read(path), raw_type);
    Numbers values;
    for (const std::int64_t position : array.positions()) {
      values.push_back(array.get(position));
      if (reference::is_complex(array.type)) values.push_back(array.get(position, 1));
    }
    return values;
  }

  /// A copy of a.npy with part of its header replaced by text of the same length.
  void write_edited(const std::string& path, const std::string& from, const std::string& to) const {
    std::string file = read("a.npy");
    write(path, file.replace(file.find(from), to.size(), to));
  }
};

TEST_F(RunCommand, ReadsEveryWayThatNumPySaves) {
  write_edited("python2.npy", "(2, 3)", "(2L, 3L)}");
  for (const std::string a : {"a.npy", "a_fortran.npy", "a_big_endian.npy", "a_version2.npy", "a_version3.npy",
                              "a_f16.npy", "a_bf16.npy:bf16", "a_e5m2.npy:e5m2", "python2.npy"}) {
    succeeds("rm -f d.npy; einfuse run mk,kn " + a + " b.npy -o d.npy");
    EXPECT_EQ(read("d.npy"), read("product.npy")) << a;
  }
  succeeds("cat a.npy | einfuse run mk,kn /dev/stdin b.npy -o piped.npy");
  EXPECT_EQ(numbers("piped.npy"), (Numbers{7, 6, 16, 12}));
}

TEST_F(RunCommand, TakesScalarsAndEmptyArrays) {
  succeeds("einfuse run , half.npy half.npy -o quarter.npy; einfuse run mk,kn empty.npy b.npy -o none.npy");
  EXPECT_EQ(numbers("quarter.npy"), Numbers{0.25});
  EXPECT_EQ(parse_npy(read("quarter.npy")).extents, reference::Shape{});
  EXPECT_EQ(parse_npy(read("none.npy")).extents, (reference::Shape{0, 2}));
}

TEST_F(RunCommand, TakesInputsAndWritesSeveralResults) {
  write("epilogue.txt",
        "\xef\xbb\xbf# Two results\r\nh = s * acc + t * bias[n]\r\n\treturn where(keep[m], h, 0), bf16(h)\r\n");
  succeeds(
      "einfuse run 'mk,kn->mn' -i s=half.npy a.npy b.npy --epilogue_file epilogue.txt -i 't = -2' "
      "--input=bias=bias.npy -i "
      "keep=keep.npy -o 'first result.npy' -o second.npy");
  EXPECT_EQ(numbers("first result.npy"), (Numbers{-16.5, 43, 0, 0}));
  EXPECT_EQ(numbers("second.npy", DType::kBF16), (Numbers{-16.5, 43, -12, 46}));
}

TEST_F(RunCommand, SwapsTheBytesOfEachPartOfAComplexNumber) {
  succeeds("einfuse run 'mk,kn->n' a_complex.npy b.npy -e 'z * acc' -i z=1+2j -o d.npy");
  EXPECT_EQ(numbers("d.npy"), (Numbers{115, 0, 90, 0}));
}

TEST_F(RunCommand, RefusesBadFilesByNameAndCause) {
  const std::string a = read("a.npy");
  write("cut.npy", a.substr(0, a.size() - 1));
  write("twice.npy", a + a);
  write("table.csv", "1,2,3\n4,5,6\n");
  write("list.pkl", "\x80\x04]\x94.");
  write_edited("huge.npy", "(2, 3)", "(4294967296, 4294967296)}");
  write_edited("negative.npy", "(2, 3)", "(2, -3)}");
  write_edited("future.npy", "NUMPY", "NUMPY\4");
  for (const auto& [file, cause] : std::initializer_list<std::pair<std::string, std::string>>{
           {"cut.npy", "cut.npy: the file is cut off: it has 23 of the 24 bytes"},
           {"twice.npy", "twice.npy: 152 bytes follow the array"},
           {"table.csv", "table.csv: this is not a .npy file"},
           {"list.pkl", "list.pkl: this is a pickle"},
           {"objects.npy", "objects.npy: the array holds pickled"},
           {"structured.npy", "structured.npy: the array is structured"},
           {"archive.npz", "archive.npz: this is a zip archive"},
           {"huge.npy", "overflows 64 bits"},
           {"negative.npy", "negative.npy: the header is damaged"},
           {"future.npy", "version is 4.0"},
           {"a_int16.npy", "no type for the dtype \"<i2\""},
           {"a_bf16.npy", "adding :bf16"},
           {"a.npy:f16", "holds f32, not f16"},
           {"a_e5m2.npy:e4m3", "holds e5m2, not e4m3"},
           {"missing.npy", "\"missing.npy\": No such file"},
           {".", "Is a directory"}}) {
    refuses("einfuse run mk,kn " + file + " b.npy -o d.npy", cause);
  }
}

TEST_F(RunCommand, EveryCutOffFileIsRefused) {
  const std::string file = read("a_version2.npy");
  for (std::size_t size = 0; size < file.size(); ++size)
    EXPECT_THROW(parse_npy(file.substr(0, size)), ValueError) << size;
}

TEST_F(RunCommand, RefusesBadCalls) {
  refuses("einfuse run mk,nk a.npy b.npy -o d.npy", "mode k");
  refuses("einfuse run mk,kn a.npy b.npy -o d.npy -e 'glu(acc)'", "glu");
  refuses("einfuse run mk,kn a.npy b.npy -o d.npy -e 'acc + bias[n]' -i bias.npy", "name=value");
  for (const std::string value : {"0,5", "1e999", "+-1", ""}) {
    refuses("einfuse run mk,kn a.npy b.npy -o d.npy -e 's * acc' -i s=" + value, "neither a number");
  }
  refuses("einfuse run mk,kn a.npy b.npy -o d.npy -e 'return acc, -acc'", "2 needed, 1 given");
  refuses("einfuse run mk,kn a.npy b.npy -o d.npy -o ./d.npy -e 'return acc, -acc'", "twice");
  refuses("einfuse run mk,kn a.npy b.npy", "--output");
  refuses("einfuse run mk,kn a.npy b.npy -o nowhere/d.npy", "No such file");
  refuses("einfuse run mk,kn a.npy b.npy -o . --force", "not a regular file");
}

TEST_F(RunCommand, RefusesANameThatPromisesAnotherFormat) {
  for (const std::string name : {"d.npz", "d.safetensors", "d.pt", "d.pkl", "d.csv", "d.txt", "d.json", "d.h5", "d.mat",
                                 "d.npy.gz", "d.tar", "d.png", "d.NPZ", "d.SafeTensors", ".npz"}) {
    refuses("einfuse run mk,kn a.npy b.npy -o " + name,
            '"' + name + "\" is the name of a " + name.substr(name.rfind('.')) + " file");
  }
  refuses("einfuse run mk,kn a.npy b.npy -e 'return acc, -acc' -o d.npy --output=e.csv", "only as .npy");

  const std::string before = read("archive.npz");
  succeeds("ln -s archive.npz link.npy");
  refuses("einfuse run mk,kn a.npy b.npy -o archive.npz", "only as .npy");
  refuses("einfuse run mk,kn a.npy b.npy -o archive.npz --force", "only as .npy");
  refuses("einfuse run mk,kn a.npy b.npy -o link.npy --force", "archive.npz\" is the name of a .npz file");
  EXPECT_EQ(read("archive.npz"), before);
}

TEST_F(RunCommand, WritesNpyUnderANameThatPromisesNoOtherFormat) {
  succeeds("mkdir results.zip");
  for (const std::string name :
       {"d", "d.", "csv", "d.out", "d.bin", "d.dat", "d.NPY", "d.0.5", "d.csv.npy", "d.np", "results.zip/d"}) {
    succeeds("einfuse run mk,kn a.npy b.npy -o " + name);
    EXPECT_EQ(read(name), read("product.npy")) << name;
  }
}

TEST_F(RunCommand, ReplacesAFileOnlyWhenForced) {
  const std::string before = read("a.npy");
  refuses("einfuse run mk,kn a.npy b.npy -o a.npy", "--force");
  EXPECT_EQ(read("a.npy"), before);
  succeeds("ln -s a.npy link.npy; einfuse run mk,kn a.npy b.npy -o link.npy --force; test -L link.npy");
  EXPECT_EQ(read("a.npy"), read("product.npy"));
}

TEST_F(RunCommand, APartialFileOfAKilledRunIsLeftAlone) {
  succeeds("sh -c 'echo old >d.npy.partial-$$; exec einfuse run mk,kn a.npy b.npy -o d.npy'");
  EXPECT_EQ(read("d.npy"), read("product.npy"));
  EXPECT_EQ(succeeds("cat d.npy.partial-*"), "old\n");
}

TEST_F(RunCommand, AFailedWriteLeavesEveryFileAsItWas) {
  write("long.npy", npy_header(DType::kF32, {100}) + std::string(400, '\0'));
  write("old.npy", "old");
  // The first result fits under the limit on file size; the second does not.
  refuses(
      "ulimit -f 8; einfuse run m,n long.npy long.npy --device cpu -e 'return sum(acc, n), acc' -o new.npy -o old.npy "
      "--force",
      "File too large", 3);
  EXPECT_EQ(read("old.npy"), "old");
}

}  // namespace
}  // namespace einfuse::cli
