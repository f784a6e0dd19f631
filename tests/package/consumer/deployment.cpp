// Runs the C++ snippet of docs/deployment.md, which cmake_package.sh puts beside this file.
#include <cstdio>
#include <einfuse/einfuse.hpp>

int main() {
#include "deployment_snippet.inc"
}
