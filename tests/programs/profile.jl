# Makes the nsys calls of `CUDA.@profile`, as its several releases do, and prints the session's state.
nsys = ENV["JULIA_CUDA_NSYS"]
isfile(nsys) || error("$nsys is no file")

# From 5.7 on: the row of our session, in columns that end where their headings do.
heading, rows... = readlines(`$nsys sessions list`)
column(row, name) = strip(row[findfirst(Regex(" +$name"), heading)])
ours = only(filter(row -> column(row, "ID") == ENV["NSYS_PROFILING_SESSION_ID"], rows))
println(column(ours, "STATE"))

# Before that, for each block: `run` throws if the call is refused.
for block in 1:2
    run(`$nsys start --capture-range=cudaProfilerApi`)
end
