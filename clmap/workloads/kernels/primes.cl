// Trial division, with an early exit; then the primes are counted through one atomic.

__kernel void primes_factor(__global const uint *numbers, __global uint *factors)
{
    int i = get_global_id(0);
    uint number = numbers[i], factor = number;
    for (uint divisor = 2; divisor * divisor <= number; divisor++) {
        if (number % divisor == 0) {
            factor = divisor;
            break;
        }
    }
    factors[i] = factor;
}

__kernel void primes_count(__global const uint *numbers, __global const uint *factors, __global uint *count)
{
    int i = get_global_id(0);
    if (factors[i] == numbers[i])
        atomic_inc(count);
}
