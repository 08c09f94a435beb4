// Runs at the end of the summary's page, uses it as a reader would, and writes its verdict into it.
{
  const failures = [];
  const same = (what, seen, expected) =>
    JSON.stringify(seen) === JSON.stringify(expected) || failures.push(`${what}: ${JSON.stringify(seen)}`);
  const all = selector => [...document.querySelectorAll(selector)];
  const one = selector => document.querySelector(selector);
  const column = (section, number) => all(`#${section} tbody td:nth-child(${number})`).map(cell => cell.textContent);
  const sortBy = (section, title) => all(`#${section} th button`).find(button => button.textContent === title).click();
  const box = element => element.getBoundingClientRect();
  const stencil = size => `void stencil<double, ${size}>(Grid<double>)`;

  try {
    same("headline", one("h1").textContent, "nsys-123.0: reports of 1014 of 1024 ranks (0-299,310-1023), on 128 nodes");
    same("notices", all(".notices li").map(item => item.textContent),
      ["No report, ranks 300-309: nsys left nothing.", `Warning, rank 3: ${HOSTILE}`]);
    same("names", column("cuda_kernels", 1).slice(0, 2), [stencil(20), HOSTILE]);
    same("what a name did", [all("img").length, document.title], [0, "nsys-123.0: slurm-nsys summary"]);
    same("loaded", performance.getEntriesByType("resource").length, 0);
    same("fits the window", document.documentElement.scrollWidth <= innerWidth, true);

    sortBy("cuda_kernels", "Total");
    sortBy("cuda_kernels", "Total");
    same("by rising total", column("cuda_kernels", 1).slice(0, 3), [1, 2, 3].map(stencil));
    sortBy("cuda_kernels", "Name");
    same("by name", column("cuda_kernels", 1).slice(0, 3), [HOSTILE, stencil(1), stencil(2)]);
    all("#cuda_kernels tbody tr")[2].click();
    same("charted", one("#cuda_kernels figcaption b").textContent, stencil(2));
    same("its peak", one("#cuda_kernels output").textContent.split(". ")[0], "Most: rank 700 on gpu087: 4.00 ms");

    sortBy("ranks", "GPU busy time");
    same("busiest", [column("ranks", 1)[0], column("ranks", 4)[0]], ["700", "420 ms"]);
    one("#ranks .more").click();
    same("all ranks", [column("ranks", 1).length, column("ranks", 3).at(-1)], [1024, "no-report"]);
    one("#ranks input[type=search]").value = "GPU087";
    one("#ranks input[type=search]").dispatchEvent(new Event("input"));
    same("filtered", column("ranks", 1).length, 8);

    const picture = one("#ranks svg");
    const ticks = () => [...picture.querySelectorAll(".tick")];
    same("ticks stand apart", ticks().length > 3 && ticks().slice(1).every((tick, at) => box(tick).left > box(ticks()[at]).right), true);
    const peak = box(picture.querySelector(".top"));
    same("the peak shows", [peak.width >= 1, peak.height > 90, box(picture.querySelector(".gaps")).width >= 5], [true, true, true]);
    // Pointer events round to whole pixels.
    const pointAt = x => {
      picture.dispatchEvent(new PointerEvent("pointermove", { clientX: x }));
      return one("#ranks output").textContent;
    };
    same("pointing", [Math.floor(peak.left), Math.ceil(peak.left)].map(pointAt).includes("rank 700 on gpu087: 420 ms"), true);
    one("#ranks input[type=checkbox]").click();
    same("largest first", ticks()[0].textContent, "700");
  } catch (error) {
    failures.push(String(error));
  }
  const verdict = Object.assign(document.createElement("pre"), { id: "verdict" });
  verdict.textContent = failures.join("\n") || "passed";
  document.body.append(verdict);
}
