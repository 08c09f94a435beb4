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
  const stencil = size => `stencil<${size}>`;

  try {
    same("headline", one("h1").textContent, "nsys-123.0: reports of 1014 of 1024 ranks (0-299,310-1023), on 128 nodes");
    same("notices", all(".notices li").map(item => item.textContent),
      ["No report, ranks 300-309: nsys left nothing.", `Warning, rank 3: ${HOSTILE}`]);
    same("what a name did", [all("img").length, document.title], [0, "nsys-123.0: slurm-nsys summary"]);
    same("loaded", performance.getEntriesByType("resource").length, 0);
    same("fits the window", document.documentElement.scrollWidth <= innerWidth, true);

    same("opens on", one("section").id, "findings");
    same("findings", all("#findings li").map(item => item.dataset.kind), ["missing_data", "exposed_communication", "slow_iteration"]);
    const stall = one("[data-kind=slow_iteration]");
    same("its range", stall.querySelector("code").textContent, HOSTILE);
    same("its cell", [...stall.querySelectorAll(".named")].map(cell => cell.title), ["rank 700 on gpu087, iteration 7: 209 ms"]);
    same("its cell shows", box(stall.querySelector(".named")).width > 10 && box(stall.querySelector(".named")).height > 10, true);
    same("highlighted", [...new Set(all(".label.blamed").map(label => label.textContent.split(/[ ,]/)[1]))], ["700"]);
    const stack = one("[data-kind=exposed_communication] .stack");
    same("the parts fill the span", Math.abs(box(stack.lastChild).right - box(stack).right) < 1 && stack.children.length > 1, true);

    same("names", column("cuda_kernels", 1).slice(0, 2), ["ncclKernel_AllReduce", stencil(20)]);
    sortBy("cuda_kernels", "Total");
    sortBy("cuda_kernels", "Total");
    same("by rising total", column("cuda_kernels", 1).slice(0, 3), [1, 2, 3].map(stencil));
    all("#cuda_kernels tbody tr")[1].click();
    same("charted", one("#cuda_kernels figcaption b").textContent, stencil(2));

    sortBy("workers", "Work");
    same("busiest", [column("workers", 1)[0], column("workers", 5)[0]], ["rank 700", "430 ms"]);
    sortBy("ranks", "Captured");
    one("#ranks .more").click();
    same("all ranks", [column("ranks", 1).length, column("ranks", 3).at(-1)], [1024, "no-report"]);
    one("#ranks input[type=search]").value = "GPU087";
    one("#ranks input[type=search]").dispatchEvent(new Event("input"));
    same("filtered", column("ranks", 1).length, 8);

    all("#nvtx tbody tr")[1].click();
    const picture = one("#nvtx svg");
    const ticks = () => [...picture.querySelectorAll(".tick")];
    same("ticks stand apart", ticks().length > 3 && ticks().slice(1).every((tick, at) => box(tick).left > box(ticks()[at]).right), true);
    const peak = box(picture.querySelector(".blamed"));
    same("the peak shows", [picture.querySelectorAll(".blamed").length, peak.width >= 1, peak.height > 90], [2, true, true]);
    // Pointer events round to whole pixels.
    const pointAt = x => {
      picture.dispatchEvent(new PointerEvent("pointermove", { clientX: x }));
      return one("#nvtx output").textContent;
    };
    same("pointing", [Math.floor(peak.left), Math.ceil(peak.left)].map(pointAt).includes("rank 700 on gpu087: 220 ms"), true);
    one("#nvtx input[type=checkbox]").click();
    same("largest first", ticks()[0].textContent, "700");
  } catch (error) {
    failures.push(String(error));
  }
  const verdict = Object.assign(document.createElement("pre"), { id: "verdict" });
  verdict.textContent = failures.join("\n") || "passed";
  document.body.append(verdict);
}
