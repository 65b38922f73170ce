// Progressive enhancement: every page works without this script.
"use strict";

function preventDoubleSubmit(form) {
  form.addEventListener("submit", (event) => {
    const question = event.submitter?.dataset.confirm;
    if (form.ariaBusy || (question && !confirm(question))) return event.preventDefault();
    form.ariaBusy = "true";
    // An aborted navigation fires no event, so re-enable the form after a timeout.
    setTimeout(() => (form.ariaBusy = null), 10000);
  });
  addEventListener("pageshow", () => (form.ariaBusy = null));
}

function preserveScrollPosition(form) {
  const scrollOffset = sessionStorage.getItem(location.pathname);
  if (scrollOffset && !document.querySelector("[role=alert]")) scrollTo(0, Number(scrollOffset));
  form.addEventListener("submit", () => sessionStorage.setItem(location.pathname, scrollY));
}

async function pollJob(panel) {
  try {
    const response = await fetch(panel.dataset.follow);
    if (response.redirected) return location.reload();
    const job = await response.json();
    if (!["queued", "running"].includes(job.status)) return location.reload();
    panel.querySelector("progress").value = job.progress;
    panel.querySelector("h2").textContent = job.step;
  } catch {
    panel.querySelector("h2").textContent = "Waiting for the server";
  }
  setTimeout(pollJob, 600, panel);
}

function initCutoffPicker(form) {
  const rows = JSON.parse(form.dataset.cutoffs);
  const [minCutoff, maxCutoff] = [rows[0].cutoff, rows.at(-1).cutoff];
  const slider = form.querySelector("[type=range]");
  const formatPercent = (fraction) => `${(100 * fraction).toFixed(1)}%`;
  const formatters = {
    approval_rate: formatPercent,
    bad_rate: formatPercent,
    profit: (profit) => profit.toFixed(3).replace("-", "−"),
  };
  const charts = [...form.querySelectorAll(".chart")].map((svg) => {
    const grid = svg.querySelector(".grid");
    const marker = svg.appendChild(svg.querySelector(".mark").cloneNode());
    marker.setAttribute("class", "picked");
    return { svg, marker, left: grid.x1.baseVal.value, width: grid.x2.baseVal.value - grid.x1.baseVal.value };
  });

  function showCutoff(cutoff) {
    const row = rows.find((candidate) => candidate.cutoff >= cutoff) ?? { approval_rate: 0, bad_rate: 0, profit: 0 };
    for (const metricElement of form.querySelectorAll("[data-shows]")) {
      const name = metricElement.dataset.shows;
      metricElement.textContent = name === "cutoff" ? cutoff : formatters[name](row[name]);
    }
    slider.value = cutoff;
    for (const { marker, left, width } of charts) {
      const x = left + (width * (slider.value - minCutoff)) / (maxCutoff - minCutoff || 1);
      for (const attribute of ["x1", "x2"]) marker.setAttribute(attribute, x);
    }
  }
  const showInputCutoff = () => {
    const cutoff = parseInt(form.cutoff.value || form.cutoff.placeholder);
    if (!Number.isNaN(cutoff)) showCutoff(cutoff);
  };
  const selectCutoff = (cutoff) =>
    showCutoff((form.cutoff.value = Math.min(Math.max(Math.round(cutoff), minCutoff), maxCutoff)));

  slider.addEventListener("input", () => selectCutoff(slider.value));
  form.cutoff.addEventListener("input", showInputCutoff);
  for (const { svg, left, width } of charts) {
    const onPointerEvent = (event) => {
      const { x } = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
      if (event.buttons === 1) selectCutoff(minCutoff + ((maxCutoff - minCutoff) * (x - left)) / width);
    };
    svg.addEventListener("pointerdown", onPointerEvent);
    svg.addEventListener("pointermove", onPointerEvent);
  }
  showInputCutoff();
}

document.querySelectorAll("form[method=post]").forEach(preventDoubleSubmit);
document.querySelectorAll("[data-keep-place]").forEach(preserveScrollPosition);
document.querySelectorAll("[data-follow]").forEach(pollJob);
document.querySelectorAll("[data-cutoffs]").forEach(initCutoffPicker);
document.querySelector("[data-print]")?.addEventListener("click", () => print());
document.querySelector("[aria-invalid]")?.focus();
