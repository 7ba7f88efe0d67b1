"""Programs in other languages than Python, and the toolchains that they need."""

import os
import shutil
from pathlib import Path

from support.lab import need

TOOLS = {
    "c": "gcc",
    "cpp": "g++",
    "rust": "rustc",
    "go": "go",
    "java": "javac",
    "javascript": "node",
    "shell": "bash",
    "r": "Rscript",
}

# Each answers every request with 1000000. All but the last get there by recursion.
DEEP = {
    "c": (
        "deep.c",
        r"""
#include <math.h>
#include <stdio.h>
int depth(int n) { volatile char frame[64] = {1}; return n ? depth(n - 1) + frame[0] : 0; }
int main(void) {
    for (int c; (c = getchar()) != EOF;)
        if (c == '\n') { printf("%d\n", depth(pow(c, 6))); fflush(stdout); }
}
""",
    ),
    "cpp": (
        "deep.cc",
        """
#include <iostream>
int depth(int n) { volatile char frame[64] = {1}; return n ? depth(n - 1) + frame[0] : 0; }
int main() { for (std::string s; getline(std::cin, s);) std::cout << depth(1e6) << std::endl; }
""",
    ),
    "rust": (
        "deep-1.rs",
        """
fn depth(n: u32) -> u32 { if n == 0 { 0 } else { std::hint::black_box(depth(n - 1)) + 1 } }
fn main() { for _ in std::io::stdin().lines() { println!("{}", depth(1_000_000)); } }
""",
    ),
    "go": (
        "deep_test.go",
        """
package main
import ("bufio"; "fmt"; "os")
func depth(n int) int { if n == 0 { return 0 }; return depth(n-1) + 1 }
func main() { for in := bufio.NewScanner(os.Stdin); in.Scan(); { fmt.Println(depth(1000000)) } }
""",
    ),
    "java": (
        "deep.java",
        """\ufeff// public class Decoy, caf\u00e9
package org.example;
class First { public static void main(String[] arguments) {} }
public class Solution {
    static int depth(int n) { return n == 0 ? 0 : depth(n - 1) + 1; }
    public static void main(String[] arguments) throws Exception {
        for (int c; (c = System.in.read()) >= 0;) if (c == 10) System.out.println(depth(1000000));
    }
}
""",
    ),
    "javascript": (
        "deep.js",
        """
const depth = (n) => (n ? depth(n - 1) + 1 : 0);
require("readline").createInterface(process.stdin).on("line", () => console.log(depth(1e6)));
""",
    ),
    "shell": ("deep.sh", "while read -r line; do echo $((10 ** 6)); done\n"),
}

# A C program that answers every request with the JSON text of an expression.
ANSWER = r"""
#include <stdio.h>
%s
int main(void) {
    for (int c; (c = getchar()) != EOF;) if (c == '\n') { puts(%s); fflush(stdout); }
}
"""


def answering(expression, prelude=""):
    return ANSWER % (prelude, expression)


def need_toolchains(lab, *languages):
    for language in languages:
        need(language, shutil.which(TOOLS[language], path=lab.environment["PATH"]))
    # The lab has a home of its own.
    lab.environment["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
