function harmonic(n)
    total = 0.0
    for i in 1:n
        total += 1 / i
    end
    total
end

println("harmonic: ", round(harmonic(500_000_000), digits = 3))
